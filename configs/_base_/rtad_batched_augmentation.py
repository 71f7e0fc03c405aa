# Images are decoded once into a cache. The model's `BatchAugmenter` does both stages.
_base_ = "rtad_recipe.py"

train_dataloader = dict(
    batch_size=24,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=True),
    collate_fn=dict(type="collate_tiles"),
    dataset=dict(
        type="CachedLabelDataset",
        data_root="data/ap-10k",
        split="train",
        size=640,
        cache_gb=4,
        # The cache does these two. With any more, the run moves to mmdet's own transforms.
        pipeline=[dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)],
    ),
)
