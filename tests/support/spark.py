"""A small Spark session that listens on loopback only."""

import os
import sys

# A JVM that lives for a minute never earns back its optimising compiler or its collector's threads.
_SHORT_LIVED = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def spark_session(master="local[1]"):
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    options = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.extraJavaOptions": _SHORT_LIVED,
        "spark.executor.extraJavaOptions": _SHORT_LIVED,
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.sql.shuffle.partitions": "1" if master == "local[1]" else "2",
        "spark.sql.adaptive.enabled": "false",  # it plans again after each stage
    }
    return SparkSession.builder.master(master).config(map=options).getOrCreate()
