# What `mmrtad fit` reads besides the Runner's settings. A config changes any of these alone.
fit_cfg = dict(
    keep=1.0,  # the default of `--keep`
    pruning=dict(normalise="memory", interval=10, max_cut=0.02),  # GroupFisherPruningHook's options
    pruning_lr=0.05,  # the pruning phase's, as a fraction of the peak: where training ended
    distillation=dict(),  # DistillationHook's options; None fine-tunes without a teacher
    pretraining_size=256,  # at most; the teacher's time grows faster than the pixels
    pretrained_lr_mult=0.25,  # the backbone's after that; at the full rate it would be undone
    # With context: BatchAugmenter's options, unless the config sets them, and a factor on the lr.
    context_augmentation=dict(
        focus_prob=0.9, mosaic_scale=(0.6, 1.6), jitter_scale=(0.5, 1.5), mixup_prob=0.0
    ),
    context_lr_mult=1.0,
    kmeans_anchors=False,  # fit the head's anchors to the data's boxes
    bytes_per_pixel=3000,  # of a training step, for the default of `--batch`
)
