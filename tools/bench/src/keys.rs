//! Which key a record has, when a workload gives their number and distribution.
//!
//! Key `n` belongs to partition `n` modulo their number. A record draws its partition by the weight
//! of that partition's keys, and then one of those keys from its stamp. So a queued record carries
//! no key, and a consumer knows which to expect.

use crate::Keys;

/// Both hold running sums of weights.
pub struct KeyTable {
    partitions: Vec<f64>,
    keys_by_partition: Vec<Vec<f64>>,
}

impl KeyTable {
    pub fn new(keys: Keys, partitions: usize) -> Self {
        let weight = |key: usize| ((key + 1) as f64).powf(-keys.zipf_exponent);
        let of_partition =
            |first| running_sums((first..keys.count).step_by(partitions).map(weight));
        let keys_by_partition = Vec::from_iter((0..partitions.min(keys.count)).map(of_partition));
        Self {
            partitions: running_sums(keys_by_partition.iter().map(|sums| sums[sums.len() - 1])),
            keys_by_partition,
        }
    }

    /// `chance` is from 0 to 1.
    pub fn partition(&self, chance: f64) -> usize {
        pick(&self.partitions, chance)
    }

    /// `None` if the partition has no key.
    pub fn key(&self, partition: u32, chance: f64) -> Option<u32> {
        let place = pick(self.keys_by_partition.get(partition as usize)?, chance);
        Some(partition + (place * self.partitions.len()) as u32)
    }
}

fn running_sums(weights: impl Iterator<Item = f64>) -> Vec<f64> {
    let add = |sum: &mut f64, weight| {
        *sum += weight;
        Some(*sum)
    };
    weights.scan(0.0, add).collect()
}

fn pick(sums: &[f64], chance: f64) -> usize {
    let (total, before) = sums.split_last().expect("there is a key");
    before.partition_point(|&sum| sum <= chance * total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_gets_its_share_whatever_the_number_of_partitions() {
        let cases = [(0.0, [0.25; 4]), (1.0, [0.48, 0.24, 0.16, 0.12])];
        for ((zipf_exponent, shares), partitions) in cases
            .into_iter()
            .flat_map(|case| [1, 3, 9].map(|count| (case, count)))
        {
            let table = KeyTable::new(
                Keys {
                    count: 4,
                    zipf_exponent,
                },
                partitions,
            );
            let (mut random, mut seen) = (fastrand::Rng::with_seed(1), [0.0_f64; 4]);
            for _ in 0..20_000 {
                let partition = table.partition(random.f64());
                let key = table.key(partition as u32, random.f64()).unwrap() as usize;
                assert_eq!(key % partitions, partition);
                seen[key] += 1.0 / 20_000.0;
            }
            assert!(
                seen.iter()
                    .zip(shares)
                    .all(|(seen, share)| (seen - share).abs() < 0.02),
                "{seen:?}"
            );
        }
    }
}
