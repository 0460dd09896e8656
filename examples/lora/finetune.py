"""Fine-tunes a small pretrained encoder, fully or with LoRA. `LogCallback` reports to the orchestrator.

The task is to predict which package of Python's standard library a docstring is from, given its first line.
This is a demonstration, not a benchmark. The lines are read from the running interpreter, so they differ
between Python versions, and the encoder may have seen them in pretraining. No line occurs in two splits, but
similar lines do. The most frequent package accounts for less than a fifth of them.
"""

import argparse
import ast
import random
import sysconfig
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel, get_peft_model
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    EvalPrediction,
    Trainer,
    TrainingArguments,
    set_seed,
)

from orchestrator.transformers import LogCallback

MODEL_NAME = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ["asyncio", "email", "http", "importlib", "logging", "multiprocessing", "unittest", "xml"]
MAX_TOKENS = 16


def read_splits(train_size: int) -> dict[str, list[tuple[str, int]]]:
    labels: dict[str, int] = {}
    for label, package in enumerate(PACKAGES):
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and (text := ast.get_docstring(node)):
                    labels.setdefault(text.splitlines()[0].lower(), label)
    examples = sorted(labels.items())
    random.Random(0).shuffle(examples)
    return {"val": examples[:250], "test": examples[250:500], "train": examples[500:][:train_size]}


def compute_metrics(prediction: EvalPrediction) -> dict[str, float]:
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean()}


def load_model(args: argparse.Namespace) -> Any:
    source = args.out if args.evaluate and args.method == "full" else MODEL_NAME
    model = AutoModelForSequenceClassification.from_pretrained(source, num_labels=len(PACKAGES))
    if args.method == "full":
        return model
    if args.evaluate:
        return PeftModel.from_pretrained(model, args.out)
    return get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["full", "lora"], default="lora")
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--epochs", type=float, default=1)
    parser.add_argument("--train-size", type=int, default=768)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="model", help="the directory of the best model")
    parser.add_argument("--evaluate", choices=["val", "test"], help="evaluate --out instead of training")
    args = parser.parse_args()
    set_seed(args.seed)
    tokenizer = AutoTokenizer.from_pretrained(MODEL_NAME)
    splits = read_splits(args.train_size)

    def encode_split(split: str) -> list[dict[str, Any]]:
        return [
            {**tokenizer(text, truncation=True, max_length=MAX_TOKENS), "label": label}
            for text, label in splits[split]
        ]

    trainer = Trainer(
        load_model(args),
        TrainingArguments(
            args.out,
            learning_rate=args.lr,
            num_train_epochs=args.epochs,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=50,
            logging_steps=0.25,
            eval_strategy="steps",
            save_steps=0.25,
            save_only_model=True,
            save_total_limit=1,
            load_best_model_at_end=True,
            metric_for_best_model="accuracy",
            seed=args.seed,
            disable_tqdm=True,
        ),
        train_dataset=encode_split("train"),
        eval_dataset=encode_split(args.evaluate or "val"),
        processing_class=tokenizer,
        compute_metrics=compute_metrics,
        callbacks=[LogCallback()],
    )
    if args.evaluate:
        trainer.evaluate()
    else:
        trainer.train()
        trainer.save_model()


if __name__ == "__main__":
    main()
