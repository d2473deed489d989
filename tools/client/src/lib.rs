//! The small Kafka client that the tools share.
