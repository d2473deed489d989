"""Two queries over the orders: `spark-submit spark_job.py BROKERS CHECKPOINTS`."""

# Only the example installs pyspark.
# mypy: disable-error-code="import-not-found"

import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

brokers, checkpoints = sys.argv[1:]
spark = SparkSession.builder.appName("orders").getOrCreate()


def write(rows: DataFrame, topic: str, mode: str) -> None:
    (
        rows.select(sql.col("customer").alias("key"), sql.to_json(sql.struct("*")).alias("value"))
        .writeStream.format("kafka")
        .option("kafka.bootstrap.servers", brokers)
        .option("topic", topic)
        .option("checkpointLocation", f"{checkpoints}/{topic}")
        .outputMode(mode)
        .trigger(processingTime="1 second")
        .start()
    )


schema = "id LONG, customer STRING, cents LONG, placed_ms LONG"
orders = (
    spark.readStream.format("kafka")
    .option("kafka.bootstrap.servers", brokers)
    .option("subscribe", "orders")
    .option("startingOffsets", "earliest")
    .load()
    .select(sql.from_json(sql.col("value").cast("string"), schema).alias("order"))
    .select("order.*")
)
write(orders.where("cents >= 5000"), "large", "append")

totals = orders.groupBy("customer").agg(
    sql.max("id").alias("last_id"), sql.count("*").alias("orders"), sql.sum("cents").alias("cents")
)
write(totals, "totals", "update")

spark.streams.awaitAnyTermination()
