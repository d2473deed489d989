//! The Java client's choice of a partition for a key, so that our records land where its would.

pub fn partition_of(key: &[u8], partition_count: usize) -> i32 {
    ((murmur2(key) & 0x7fff_ffff) as usize % partition_count) as i32
}

/// MurmurHash2 with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = SEED ^ bytes.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        let word = tail
            .iter()
            .rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::murmur2;

    #[test]
    fn hashes_match_the_java_clients() {
        let hashes = ["21", "abc", "foobar", "a-little-bit-long-string"]
            .map(|key| murmur2(key.as_bytes()).cast_signed());
        assert_eq!(
            hashes,
            [-973_932_308, 479_470_107, -790_332_482, -985_981_536]
        );
    }
}
