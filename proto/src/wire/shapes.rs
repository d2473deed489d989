//! The layout of each supported request, as far as the guard needs it: which bytes are lengths.
//!
//! A request with no shape here is never decoded. The tests hold each shape against
//! kafka-protocol at every version.

use kafka_protocol::messages::ApiKey;

pub enum Kind {
    Fixed(usize),
    Text,
    Blob,
    Array(&'static Kind),
    Struct(&'static [Field]),
    /// A byte, and the structure if that is 1.
    Optional(&'static [Field]),
}

pub struct Field {
    pub kind: Kind,
    pub tag: Option<u32>,
    first_version: i16,
    last_version: i16,
}

impl Field {
    const fn new(kind: Kind) -> Self {
        Self {
            kind,
            tag: None,
            first_version: 0,
            last_version: i16::MAX,
        }
    }

    const fn since(self, first_version: i16) -> Self {
        Self {
            first_version,
            ..self
        }
    }

    const fn until(self, last_version: i16) -> Self {
        Self {
            last_version,
            ..self
        }
    }

    const fn tagged(self, tag: u32) -> Self {
        Self {
            tag: Some(tag),
            ..self
        }
    }

    pub fn is_in(&self, version: i16) -> bool {
        (self.first_version..=self.last_version).contains(&version)
    }
}

macro_rules! shape {
    ($($field:expr),* $(,)?) => { const { &[$($field),*] } };
}

/// An array of structures.
macro_rules! array {
    ($($field:expr),* $(,)?) => {
        Field::new(Kind::Array(const { &Kind::Struct(shape![$($field),*]) }))
    };
}

const I8: Field = Field::new(Kind::Fixed(1));
const I16: Field = Field::new(Kind::Fixed(2));
const I32: Field = Field::new(Kind::Fixed(4));
const I64: Field = Field::new(Kind::Fixed(8));
const UUID: Field = Field::new(Kind::Fixed(16));
const TEXT: Field = Field::new(Kind::Text);
const BLOB: Field = Field::new(Kind::Blob);
const I8S: Field = Field::new(Kind::Array(&Kind::Fixed(1)));
const I32S: Field = Field::new(Kind::Array(&Kind::Fixed(4)));
const I64S: Field = Field::new(Kind::Array(&Kind::Fixed(8)));
const TEXTS: Field = Field::new(Kind::Array(&Kind::Text));
const NAMED_BLOBS: Field = array![TEXT, BLOB];
const TOPIC_PARTITIONS: Field = array![TEXT, I32S];
const REPLICA_STATE: Field = Field::new(Kind::Struct(&[I32, I64]));
/// A resource's type, name and pattern type, then a principal, host, operation and permission.
const ACL: &[Field] = &[I8, TEXT, I8, TEXT, TEXT, I8, I8];
const CURSOR: Field = Field::new(Kind::Optional(&[TEXT, I32]));

#[rustfmt::skip]
pub fn of(key: i16) -> Option<&'static [Field]> {
    Some(match ApiKey::try_from(key).ok()? {
        ApiKey::Produce => shape![
            TEXT, // transactional_id
            I16, // acks
            I32, // timeout_ms
            array![
                TEXT.until(12), // name
                UUID.since(13), // topic_id
                array![
                    I32, // index
                    BLOB, // records
                ], // partition_data
            ], // topic_data
        ],
        ApiKey::Fetch => shape![
            I32.until(14), // replica_id
            I32, // max_wait_ms
            I32, // min_bytes
            I32, // max_bytes
            I8, // isolation_level
            I32.since(7), // session_id
            I32.since(7), // session_epoch
            array![
                TEXT.until(12), // topic
                UUID.since(13), // topic_id
                array![
                    I32, // partition
                    I32.since(9), // current_leader_epoch
                    I64, // fetch_offset
                    I32.since(12), // last_fetched_epoch
                    I64.since(5), // log_start_offset
                    I32, // partition_max_bytes
                    UUID.since(17).tagged(0), // replica_directory_id
                    I64.since(18).tagged(1), // high_watermark
                ], // partitions
            ], // topics
            array![
                TEXT.until(12), // topic
                UUID.since(13), // topic_id
                I32S, // partitions
            ].since(7), // forgotten_topics_data
            TEXT.since(11), // rack_id
            TEXT.tagged(0), // cluster_id
            REPLICA_STATE.since(15).tagged(1), // replica_state
        ],
        ApiKey::ListOffsets => shape![
            I32, // replica_id
            I8.since(2), // isolation_level
            array![
                TEXT, // name
                array![
                    I32, // partition_index
                    I32.since(4), // current_leader_epoch
                    I64, // timestamp
                ], // partitions
            ], // topics
            I32.since(10), // timeout_ms
        ],
        ApiKey::Metadata => shape![
            array![
                UUID.since(10), // topic_id
                TEXT, // name
            ], // topics
            I8.since(4), // allow_auto_topic_creation
            I8.since(8).until(10), // include_cluster_authorized_operations
            I8.since(8), // include_topic_authorized_operations
        ],
        ApiKey::OffsetCommit => shape![
            TEXT, // group_id
            I32, // generation_id
            TEXT, // member_id
            TEXT.since(7), // group_instance_id
            I64.until(4), // retention_time_ms
            array![
                TEXT, // name
                array![
                    I32, // partition_index
                    I64, // committed_offset
                    I32.since(6), // committed_leader_epoch
                    TEXT, // committed_metadata
                ], // partitions
            ], // topics
        ],
        ApiKey::OffsetFetch => shape![
            TEXT.until(7), // group_id
            TOPIC_PARTITIONS.until(7), // topics
            array![
                TEXT, // group_id
                TEXT.since(9), // member_id
                I32.since(9), // member_epoch
                TOPIC_PARTITIONS, // topics
            ].since(8), // groups
            I8.since(7), // require_stable
        ],
        ApiKey::FindCoordinator => shape![
            TEXT.until(3), // key
            I8.since(1), // key_type
            TEXTS.since(4), // coordinator_keys
        ],
        ApiKey::JoinGroup => shape![
            TEXT, // group_id
            I32, // session_timeout_ms
            I32.since(1), // rebalance_timeout_ms
            TEXT, // member_id
            TEXT.since(5), // group_instance_id
            TEXT, // protocol_type
            NAMED_BLOBS, // protocols
            TEXT.since(8), // reason
        ],
        ApiKey::Heartbeat => shape![
            TEXT, // group_id
            I32, // generation_id
            TEXT, // member_id
            TEXT.since(3), // group_instance_id
        ],
        ApiKey::LeaveGroup => shape![
            TEXT, // group_id
            TEXT.until(2), // member_id
            array![
                TEXT, // member_id
                TEXT, // group_instance_id
                TEXT.since(5), // reason
            ].since(3), // members
        ],
        ApiKey::SyncGroup => shape![
            TEXT, // group_id
            I32, // generation_id
            TEXT, // member_id
            TEXT.since(3), // group_instance_id
            TEXT.since(5), // protocol_type
            TEXT.since(5), // protocol_name
            NAMED_BLOBS, // assignments
        ],
        ApiKey::DescribeGroups => shape![
            TEXTS, // groups
            I8.since(3), // include_authorized_operations
        ],
        ApiKey::ListGroups => shape![
            TEXTS.since(4), // states_filter
            TEXTS.since(5), // types_filter
        ],
        ApiKey::ApiVersions => shape![
            TEXT.since(3), // client_software_name
            TEXT.since(3), // client_software_version
        ],
        ApiKey::CreateTopics => shape![
            array![
                TEXT, // name
                I32, // num_partitions
                I16, // replication_factor
                array![
                    I32, // partition_index
                    I32S, // broker_ids
                ], // assignments
                array![
                    TEXT, // name
                    TEXT, // value
                ], // configs
            ], // topics
            I32, // timeout_ms
            I8, // validate_only
        ],
        ApiKey::DeleteTopics => shape![
            array![
                TEXT, // name
                UUID, // topic_id
            ].since(6), // topics
            TEXTS.until(5), // topic_names
            I32, // timeout_ms
        ],
        ApiKey::DeleteRecords => shape![
            array![
                TEXT, // name
                array![
                    I32, // partition_index
                    I64, // offset
                ], // partitions
            ], // topics
            I32, // timeout_ms
        ],
        ApiKey::InitProducerId => shape![
            TEXT, // transactional_id
            I32, // transaction_timeout_ms
            I64.since(3), // producer_id
            I16.since(3), // producer_epoch
        ],
        ApiKey::OffsetForLeaderEpoch => shape![
            I32.since(3), // replica_id
            array![
                TEXT, // topic
                array![
                    I32, // partition
                    I32, // current_leader_epoch
                    I32, // leader_epoch
                ], // partitions
            ], // topics
        ],
        ApiKey::AddPartitionsToTxn => shape![
            array![
                TEXT, // transactional_id
                I64, // producer_id
                I16, // producer_epoch
                I8, // verify_only
                TOPIC_PARTITIONS, // topics
            ].since(4), // transactions
            TEXT.until(3), // transactional_id
            I64.until(3), // producer_id
            I16.until(3), // producer_epoch
            TOPIC_PARTITIONS.until(3), // topics
        ],
        ApiKey::AddOffsetsToTxn => shape![
            TEXT, // transactional_id
            I64, // producer_id
            I16, // producer_epoch
            TEXT, // group_id
        ],
        ApiKey::EndTxn => shape![
            TEXT, // transactional_id
            I64, // producer_id
            I16, // producer_epoch
            I8, // committed
        ],
        ApiKey::WriteTxnMarkers => shape![
            array![
                I64, // producer_id
                I16, // producer_epoch
                I8, // transaction_result
                TOPIC_PARTITIONS, // topics
                I32, // coordinator_epoch
            ], // markers
        ],
        ApiKey::TxnOffsetCommit => shape![
            TEXT, // transactional_id
            TEXT, // group_id
            I64, // producer_id
            I16, // producer_epoch
            I32.since(3), // generation_id
            TEXT.since(3), // member_id
            TEXT.since(3), // group_instance_id
            array![
                TEXT, // name
                array![
                    I32, // partition_index
                    I64, // committed_offset
                    I32.since(2), // committed_leader_epoch
                    TEXT, // committed_metadata
                ], // partitions
            ], // topics
        ],
        ApiKey::DescribeConfigs => shape![
            array![
                I8, // resource_type
                TEXT, // resource_name
                TEXTS, // configuration_keys
            ], // resources
            I8, // include_synonyms
            I8.since(3), // include_documentation
        ],
        ApiKey::AlterConfigs => shape![
            array![
                I8, // resource_type
                TEXT, // resource_name
                array![
                    TEXT, // name
                    TEXT, // value
                ], // configs
            ], // resources
            I8, // validate_only
        ],
        ApiKey::DescribeLogDirs => shape![
            TOPIC_PARTITIONS, // topics
        ],
        ApiKey::CreatePartitions => shape![
            array![
                TEXT, // name
                I32, // count
                array![
                    I32S, // broker_ids
                ], // assignments
            ], // topics
            I32, // timeout_ms
            I8, // validate_only
        ],
        ApiKey::DeleteGroups => shape![
            TEXTS, // groups_names
        ],
        ApiKey::ElectLeaders => shape![
            I8.since(1), // election_type
            TOPIC_PARTITIONS, // topic_partitions
            I32, // timeout_ms
        ],
        ApiKey::IncrementalAlterConfigs => shape![
            array![
                I8, // resource_type
                TEXT, // resource_name
                array![
                    TEXT, // name
                    I8, // config_operation
                    TEXT, // value
                ], // configs
            ], // resources
            I8, // validate_only
        ],
        ApiKey::AlterPartitionReassignments => shape![
            I32, // timeout_ms
            I8.since(1), // allow_replication_factor_change
            array![
                TEXT, // name
                array![
                    I32, // partition_index
                    I32S, // replicas
                ], // partitions
            ], // topics
        ],
        ApiKey::ListPartitionReassignments => shape![
            I32, // timeout_ms
            TOPIC_PARTITIONS, // topics
        ],
        ApiKey::OffsetDelete => shape![
            TEXT, // group_id
            array![
                TEXT, // name
                array![
                    I32, // partition_index
                ], // partitions
            ], // topics
        ],
        ApiKey::DescribeQuorum => shape![
            array![
                TEXT, // topic_name
                array![
                    I32, // partition_index
                ], // partitions
            ], // topics
        ],
        ApiKey::DescribeCluster => shape![
            I8, // include_cluster_authorized_operations
            I8.since(1), // endpoint_type
            I8.since(2), // include_fenced_brokers
        ],
        ApiKey::DescribeProducers => shape![
            TOPIC_PARTITIONS, // topics
        ],
        ApiKey::DescribeTransactions => shape![
            TEXTS, // transactional_ids
        ],
        ApiKey::ListTransactions => shape![
            TEXTS, // state_filters
            I64S, // producer_id_filters
            I64.since(1), // duration_filter
            TEXT.since(2), // transactional_id_pattern
        ],
        ApiKey::ConsumerGroupHeartbeat => shape![
            TEXT, // group_id
            TEXT, // member_id
            I32, // member_epoch
            TEXT, // instance_id
            TEXT, // rack_id
            I32, // rebalance_timeout_ms
            TEXTS, // subscribed_topic_names
            TEXT.since(1), // subscribed_topic_regex
            TEXT, // server_assignor
            array![
                UUID, // topic_id
                I32S, // partitions
            ], // topic_partitions
        ],
        ApiKey::ConsumerGroupDescribe => shape![
            TEXTS, // group_ids
            I8, // include_authorized_operations
        ],
        ApiKey::ListConfigResources => shape![
            I8S.since(1), // resource_types
        ],
        ApiKey::DescribeTopicPartitions => shape![
            array![
                TEXT, // name
            ], // topics
            I32, // response_partition_limit
            CURSOR, // cursor
        ],
        ApiKey::SaslHandshake => shape![
            TEXT, // mechanism
        ],
        ApiKey::SaslAuthenticate => shape![
            BLOB, // auth_bytes
        ],
        ApiKey::DescribeAcls => ACL,
        ApiKey::CreateAcls | ApiKey::DeleteAcls => shape![
            Field::new(Kind::Array(&Kind::Struct(ACL))), // creations, or filters
        ],
        ApiKey::DescribeClientQuotas => shape![
            array![
                TEXT, // entity_type
                I8, // match_type
                TEXT, // match
            ], // components
            I8, // strict
        ],
        ApiKey::AlterClientQuotas => shape![
            array![
                array![
                    TEXT, // entity_type
                    TEXT, // entity_name
                ], // entity
                array![
                    TEXT, // key
                    I64, // value
                    I8, // remove
                ], // ops
            ], // entries
            I8, // validate_only
        ],
        ApiKey::DescribeUserScramCredentials => shape![
            array![
                TEXT, // name
            ], // users
        ],
        ApiKey::AlterUserScramCredentials => shape![
            array![
                TEXT, // name
                I8, // mechanism
            ], // deletions
            array![
                TEXT, // name
                I8, // mechanism
                I32, // iterations
                BLOB, // salt
                BLOB, // salted_password
            ], // upsertions
        ],
        _ => return None,
    })
}
