# What `mmrtad fit` reads besides the Runner's settings. A config changes any of these alone.
fit_cfg = dict(
    keep=1.0,  # the default of `--keep`
    pruning=dict(normalise="memory", interval=10, max_cut=0.02),  # GroupFisherPruningHook's options
    max_ap_loss=0.5,  # past this, unasked pruning is undone; None never undoes it
    pruning_lr=0.05,  # the pruning phase's, as a fraction of the peak: where training ended
    finetuning_lr=1.0,  # the peak in fine-tuning, as a fraction of that in training
    distillation=dict(),  # with any of DistillationHook's weights, the unpruned model teaches
    pretraining_size=256,  # at most; the teacher's time grows faster than the pixels
    pretrained_lr_mult=0.25,  # the backbone's after that; at the full rate it would be undone
    # What a run of up to 1,500 steps has in place of the paper's values; None keeps those.
    short_run=dict(
        mosaic_scale=(0.6, 1.4),
        jitter_scale=(0.6, 1.3),
        mixup_prob=0.0,
        focus_prob=0.9,
        final_share=1 / 3,
        lr_mult=0.6,
    ),
    # With context: BatchAugmenter's options, unless the config sets them.
    context_augmentation=dict(
        focus_prob=0.9, mosaic_scale=(0.4, 2.0), jitter_scale=(0.5, 1.8), mixup_prob=0.0
    ),
    kmeans_anchors=False,  # fit the head's anchors to the data's boxes
    bytes_per_pixel=3000,  # of a training step, for the default of `--batch`
)
