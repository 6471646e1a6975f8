"""Any model on a user's input and output pairs, from files or from their generator."""

from sgjax.engine.trainer import Trainer
from sgjax.families import Family, presenter
from sgjax.families.pairs import inputs, predictions, presets, warm_start
from sgjax.families.pairs.auditing import Audit, audit
from sgjax.families.pairs.settings import PairsOptions, PairsSettings
from sgjax.families.pairs.task import PairsTask
from sgjax.seq2seq.logical_forms import same_logical_form
from sgjax.seq2seq.metric_input import Metric

__all__ = ["FAMILY", "Audit", "audit", "same_logical_form"]


FAMILY = Family(
    name="pairs",
    settings=PairsSettings,
    options=PairsOptions,
    preset=presets.preset,
    inputs=(inputs.Files(), inputs.Generated(), Metric(PairsTask), warm_start.InitialWeights()),
    saved_data=inputs.saved_data,
    saved_examples=inputs.saved_examples,
    execute=Trainer(PairsTask),
    title="Accuracy on your data",
    headline=(
        "train_accuracy",
        "id_accuracy",
        "ood_dev_accuracy",
        "ood_accuracy",
        "ood_accuracy_not_recreated",
    ),
    afterwards=predictions.save,
    present=presenter(__name__),
)
