# RTAD's backbone as an mmpretrain classifier, on data/classes/{train,val}/CLASS/PICTURE.
# A detector then starts from its checkpoint with
# `init_cfg=dict(type="Pretrained", checkpoint=..., prefix="backbone.")`.
data_root = "data/classes"

model = dict(
    type="ImageClassifier",
    backbone=dict(type="LSKNet", out_indices=(3,)),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(
        type="LinearClsHead",
        num_classes=1000,
        in_channels=256,
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1, mode="original"),
    ),
)
data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)

train_dataloader = dict(
    batch_size=128,
    num_workers=4,
    sampler=dict(type="DefaultSampler", shuffle=True),
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        type="CustomDataset",
        data_root=data_root,
        data_prefix="train",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="RandomResizedCrop", scale=224),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=128,
    num_workers=4,
    sampler=dict(type="DefaultSampler", shuffle=False),
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        type="CustomDataset",
        data_root=data_root,
        data_prefix="val",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="ResizeEdge", scale=256, edge="short"),
            dict(type="CenterCrop", crop_size=224),
            dict(type="PackInputs"),
        ],
    ),
)
val_evaluator = dict(type="Accuracy", topk=(1,))

train_cfg = dict(by_epoch=True, max_epochs=300, val_interval=10)
val_cfg = dict()
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=0.001, weight_decay=0.05),
    paramwise_cfg=dict(
        norm_decay_mult=0, bias_decay_mult=0, custom_keys=dict(layer_scale=dict(decay_mult=0))
    ),
)
param_scheduler = [dict(type="mmdet.FlatCosineLR", by_epoch=False, flat_share=0.0)]
default_hooks = dict(checkpoint=dict(type="CheckpointHook", max_keep_ckpts=1))

custom_imports = dict(imports=["mmrtad"])
default_scope = "mmpretrain"
