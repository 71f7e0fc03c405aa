# YOLOv3 from scratch, under RTAD's recipe. This is `mmrtad fit --model yolov3`.
_base_ = "../_base_/baseline.py"

model = dict(
    backbone=dict(type="ScalableDarknet", out_indices=(3, 4, 5)),
    neck=dict(
        type="YOLOV3Neck", num_scales=3, in_channels=[1024, 512, 256], out_channels=[512, 256, 128]
    ),
    bbox_head=dict(
        type="YOLOV3Head",
        in_channels=[512, 256, 128],
        out_channels=[1024, 512, 256],
        featmap_strides=[32, 16, 8],
        # COCO's anchors at 416 px. `fit` replaces them by k-means over the data's boxes.
        anchor_generator=dict(
            type="YOLOAnchorGenerator",
            base_sizes=[
                [(116, 90), (156, 198), (373, 326)],
                [(30, 61), (62, 45), (59, 119)],
                [(10, 13), (16, 30), (33, 23)],
            ],
            strides=[32, 16, 8],
        ),
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=True, reduction="sum"),
        loss_conf=dict(type="CrossEntropyLoss", use_sigmoid=True, reduction="sum"),
        loss_xy=dict(type="CrossEntropyLoss", use_sigmoid=True, loss_weight=2.0, reduction="sum"),
        loss_wh=dict(type="MSELoss", loss_weight=2.0, reduction="sum"),
    ),
    train_cfg=dict(
        assigner=dict(type="GridAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, min_pos_iou=0)
    ),
    test_cfg=dict(nms=dict(iou_threshold=0.45)),
)
optim_wrapper = dict(optimizer=dict(lr=0.002))

fit_cfg = dict(kmeans_anchors=True)

# What the pruned configs change in `model`.
two_levels = dict(
    backbone=dict(out_indices=(3, 4)),
    neck=dict(num_scales=2, in_channels=[512, 256], out_channels=[256, 128]),
    bbox_head=dict(
        in_channels=[256, 128],
        out_channels=[512, 256],
        featmap_strides=[16, 8],
        anchor_generator=dict(
            base_sizes=model["bbox_head"]["anchor_generator"]["base_sizes"][1:], strides=[16, 8]
        ),
    ),
)

# For `--weights coco`; `model` is what any of stock mmdet's checkpoints for it needs.
published = dict(
    checkpoint="https://download.openmmlab.com/mmdetection/"
    "v2.0/yolo/yolov3_d53_mstrain-608_273e_coco/"
    "yolov3_d53_mstrain-608_273e_coco_20210518_115020-a2c3acb8.pth",
    model=dict(data_preprocessor=dict(mean=[0, 0, 0], std=[255.0, 255.0, 255.0])),
)
