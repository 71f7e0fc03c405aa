# No weights are published, and no result is claimed: we have not trained on AP-10K.
Collections:
  - Name: RTAD
    README: README.md
    Metadata:
      Architecture: [LSKNet, FPN, SharedHead]
      Training Techniques: [AdamW, Flat Cosine Annealing, Group Fisher Pruning]

Models:
  - Name: rtad_300e_ap10k
    In Collection: RTAD
    Config: configs/rtad/rtad_300e_ap10k.py
    Metadata:
      Training Data: AP-10K
  - Name: rtad_prune90_ap10k
    In Collection: RTAD
    Config: configs/rtad/rtad_prune90_ap10k.py
    Metadata:
      Training Data: AP-10K
  - Name: rtad_finetune90_300e_ap10k
    In Collection: RTAD
    Config: configs/rtad/rtad_finetune90_300e_ap10k.py
    Metadata:
      Training Data: AP-10K
  - Name: rtad_prune80_ap10k
    In Collection: RTAD
    Config: configs/rtad/rtad_prune80_ap10k.py
    Metadata:
      Training Data: AP-10K
  - Name: rtad_finetune80_300e_ap10k
    In Collection: RTAD
    Config: configs/rtad/rtad_finetune80_300e_ap10k.py
    Metadata:
      Training Data: AP-10K
  - Name: rtad_prune70_ap10k
    In Collection: RTAD
    Config: configs/rtad/rtad_prune70_ap10k.py
    Metadata:
      Training Data: AP-10K
  - Name: rtad_finetune70_300e_ap10k
    In Collection: RTAD
    Config: configs/rtad/rtad_finetune70_300e_ap10k.py
    Metadata:
      Training Data: AP-10K
