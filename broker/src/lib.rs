//! The Kafka service.
