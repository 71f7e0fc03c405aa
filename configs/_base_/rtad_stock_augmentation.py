# Both stages as mmdet's own transforms, run image by image in worker processes.
_base_ = "rtad_recipe.py"

_size = (640, 640)
_load = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)]
_crop_colour_flip = [
    dict(type="RandomCrop", crop_size=_size, allow_negative_crop=True),  # keeps empty frames
    dict(type="YOLOXHSVRandomAug"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="Pad", size=_size, pad_val=dict(img=(114, 114, 114))),
]

train_dataloader = dict(
    batch_size=24,
    num_workers=8,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="LabelDataset",
        data_root="data/ap-10k",
        split="train",
        pipeline=[
            *_load,
            dict(type="Resize", scale=_size, keep_ratio=True),  # or the cache holds whole frames
            dict(type="CachedMosaic", img_scale=_size, pad_val=114.0),
            dict(type="RandomResize", scale=(1280, 1280), ratio_range=(0.5, 2.0), keep_ratio=True),
            *_crop_colour_flip,
            dict(
                type="CachedMixUp", img_scale=_size, ratio_range=(1.0, 1.0), pad_val=114.0, prob=0.5
            ),
            dict(type="PackDetInputs"),
        ],
    ),
)

default_hooks = dict(
    switch=dict(
        final_pipeline=[
            *_load,
            dict(type="RandomResize", scale=_size, ratio_range=(0.1, 2.0), keep_ratio=True),
            *_crop_colour_flip,
            dict(type="PackDetInputs"),
        ]
    )
)

del _size, _load, _crop_colour_flip
