# With 50 classes: 4,728,016 parameters, and 10.54 GMACs at 640 x 640.
model = dict(
    type="PrunableDetector",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(
        type="LSKNet",
        widths=(32, 64, 160, 256),
        depths=(3, 3, 5, 2),
        mlp_ratios=(8, 8, 4, 4),
        drop_path_rate=0.1,
    ),
    neck=dict(type="FPN", in_channels=[64, 160, 256], out_channels=128, num_outs=3),
    bbox_head=dict(
        type="SharedHead",
        num_classes=None,  # as many as the data has
        in_channels=128,
        feat_channels=64,
        loss_cls=dict(type="DenseQualityFocalLoss", beta=2.0),
        loss_bbox=dict(type="DenseGIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(assigner=dict(type="BatchedSoftLabelAssigner", topk=13)),
    test_cfg=dict(
        nms_pre=1000, score_thr=0.001, nms=dict(type="nms", iou_threshold=0.65), max_per_img=100
    ),
)
