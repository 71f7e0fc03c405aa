# VarifocalNet with ResNet-101, under RTAD's recipe. This is `mmrtad fit --model vfnet-r101`.
_base_ = "../_base_/resnet101_fpn.py"

model = dict(
    neck=dict(relu_before_extra_convs=True),
    bbox_head=dict(type="VFNetHead", stacked_convs=3, strides=[8, 16, 32, 64, 128]),
    train_cfg=dict(assigner=dict(type="ATSSAssigner", topk=9)),
)

published = dict(  # for `--weights coco`
    checkpoint="https://download.openmmlab.com/mmdetection/"
    "v2.0/vfnet/vfnet_r101_fpn_mstrain_2x_coco/"
    "vfnet_r101_fpn_mstrain_2x_coco_20201027pth-4a5d53f1.pth",
)
