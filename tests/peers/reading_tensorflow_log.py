"""Run under TensorFlow: writes a TensorFlow 2 log of every kind into the folder given."""

import sys

import numpy as np
import tensorflow as tf
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import api as hparams

with tf.summary.create_file_writer(sys.argv[1]).as_default():
    for step in range(50):
        tf.summary.scalar("loss", step / 4, step)
        tf.summary.scalar("described", step, step, description="A *long* description. " * 9)
    tf.summary.histogram("weights", np.arange(100.0), 1, buckets=4)
    tf.summary.image("frames", np.arange(72, dtype=np.uint8).reshape(2, 3, 4, 3), 1)
    tf.summary.audio("clip", np.float32([[[0.5, -0.25]] * 3]), 8000, 1)
    tf.summary.text("note", "héllo", 1)
    tf.summary.text("table", [["a", "b"], ["c", "d"]], 1)
    hparams.hparams({"lr": 0.1, "optimizer": "adam", "amp": True})
    for dtype in ("float16", "float64", "int8", "uint64", "bool", "complex64", "bfloat16"):
        tf.summary.write(f"tensor/{dtype}", tf.cast([[0, 1, 1]], dtype), 1)
        tf.summary.write(f"single/{dtype}", tf.cast(1, dtype), 1)

tf.train.Checkpoint(words=tf.Variable(tf.ones((3, 2)))).save(f"{sys.argv[1]}/embedding.ckpt")
config = projector.ProjectorConfig()
config.embeddings.add(tensor_name="words/.ATTRIBUTES/VARIABLE_VALUE")
projector.visualize_embeddings(sys.argv[1], config)
