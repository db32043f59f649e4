"""Names the devices that training runs on."""

import tensorflow as tf


def describe_devices(strategy: "tf.distribute.Strategy | None") -> str:
    if strategy:
        return f"{strategy.num_replicas_in_sync} devices, here {', '.join(strategy.extended.worker_devices)}"
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return "the CPU (TensorFlow sees no GPU)"
    return f"the GPU ({tf.config.experimental.get_device_details(gpus[0]).get('device_name', gpus[0].name)})"
