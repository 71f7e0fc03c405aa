# The paper's schedule. Warm-up, cosine, weight averaging and the stage switch are fractions of
# the run, so `train_cfg.max_epochs` and `train_dataloader.batch_size` are all there is to set.
_base_ = "fit_defaults.py"

# A longer side, such as 416, to which mmrtad's commands scale the data sets and their pipelines.
input_size = None

train_cfg = dict(type="RTADTrainLoop", max_epochs=300, val_interval=10)

optim_wrapper = dict(
    type="AutocastOptimWrapper",
    optimizer=dict(type="AdamW", lr=0.004, weight_decay=0.05),
    paramwise_cfg=dict(
        norm_decay_mult=0,
        bias_decay_mult=0,
        custom_keys=dict(layer_scale=dict(decay_mult=0)),
        bypass_duplicate=True,
    ),
)
auto_scale_lr = dict(enable=False, base_batch_size=24)
param_scheduler = [dict(type="FlatCosineLR", by_epoch=False, warmup_steps=1000, flat_share=0.5)]

# Here and not in `custom_hooks`, which a child config replaces as a whole.
default_hooks = dict(
    switch=dict(type="StageSwitchHook", final_share=20 / 300),
    ema=dict(type="RunLengthEMAHook"),
    stock=dict(type="StockWeightsHook"),
    levels=dict(type="LevelTransferHook"),
    classes=dict(type="ClassNamesHook"),
    context=dict(type="ContextHook"),
    buffers=dict(type="SyncBuffersHook"),
    checkpoint=dict(type="AtomicCheckpointHook"),
    history=dict(type="HistoryHook"),
    logger=dict(type="LoggerHook", interval=50),
    visualization=dict(type="DetVisualizationHook"),
)

val_dataloader = dict(
    batch_size=8,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="LabelDataset",
        data_root="data/ap-10k",
        split="val",
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LetterboxResize", size=640),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(
                type="PackDetInputs",
                meta_keys=(
                    "img_id",
                    "img_path",
                    "ori_shape",
                    "img_shape",
                    "scale_factor",
                    "picture",
                ),
            ),
        ],
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="LabelMetric")
test_evaluator = val_evaluator
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

custom_imports = dict(imports=["mmrtad"])
default_scope = "mmdet"
model_wrapper_cfg = dict(type="DeferredDataParallel")
env_cfg = dict(mp_cfg=dict(opencv_num_threads=0), dist_cfg=dict(backend="nccl"))
visualizer = dict(
    type="DetLocalVisualizer", name="visualizer", vis_backends=[dict(type="LocalVisBackend")]
)
log_processor = dict(window_size=50, by_epoch=True)
log_level = "INFO"
load_from = None
resume = False
