//! An open-loop load generator for any Kafka broker.
