//! The schemas that a reader of records has used last.

use std::collections::VecDeque;

const MAX_ENTRIES: usize = 256;
/// Of the entries' texts, apart from the newest. A parsed schema takes some tens of times its text.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// Each entry has a key, the size of the texts that it was parsed from, and a value.
pub struct Cache<K, V>(VecDeque<(K, usize, V)>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache(VecDeque::new())
    }
}

impl<K: PartialEq, V: Clone> Cache<K, V> {
    pub fn get(&mut self, key: &K) -> Option<V> {
        let at = self.0.iter().position(|entry| entry.0 == *key)?;
        let entry = self.0.remove(at)?;
        let value = entry.2.clone();
        self.0.push_front(entry);
        Some(value)
    }

    pub fn insert(&mut self, key: K, text_bytes: usize, value: V) {
        let mut total = 0;
        self.0.retain(|entry| {
            total += entry.1;
            entry.0 != key && total <= MAX_TEXT_BYTES
        });
        self.0.truncate(MAX_ENTRIES - 1);
        self.0.push_front((key, text_bytes, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_at_either_limit() {
        let mut cache = Cache::default();
        (0..MAX_ENTRIES).for_each(|key| cache.insert(key, 1, key));
        assert_eq!(cache.get(&0), Some(0));
        cache.insert(1000, MAX_TEXT_BYTES, 7);
        assert_eq!(
            [0, 1, 2].map(|key| cache.get(&key)),
            [Some(0), None, Some(2)]
        );
        cache.insert(1001, 1, 8);
        assert_eq!(
            [1001, 2, 1000].map(|key| cache.get(&key)),
            [Some(8), Some(2), None]
        );
    }
}
