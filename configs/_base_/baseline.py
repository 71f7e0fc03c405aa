# For networks made of mmdet's parts: RTAD's recipe and test settings, without pruning.
_base_ = "rtad_batched_augmentation.py"

model = dict(
    type="PrunableDetector",
    data_preprocessor=dict(
        type="BatchAugmenter",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    bbox_head=dict(num_classes=None),  # as many as the data has
    test_cfg=dict(
        nms_pre=1000,
        min_bbox_size=0,
        score_thr=0.001,
        nms=dict(type="nms", iou_threshold=0.65),
        max_per_img=100,
    ),
)
