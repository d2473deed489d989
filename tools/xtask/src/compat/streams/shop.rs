//! The application's input, and the output that follows from it.
//!
//! Order `n` has a customer, an amount and a time that depend on `n` alone. Its payment is written
//! some seconds after it, so every kill leaves orders that only the join's store knows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use millrace_client::{Client, Producer};
use millrace_proto::Timestamp;
use millrace_proto::batch::{BatchBuilder, Codec};

const ORDERS: &str = "orders";
const PAYMENTS: &str = "payments";
pub const PAID: &str = "paid";
pub const TOTALS: &str = "totals";
pub const TOPICS: [&str; 4] = [ORDERS, PAYMENTS, PAID, TOTALS];
pub const PARTITION_COUNT: i32 = 3;

const CUSTOMER_COUNT: usize = 11;
const ORDERS_AT_ONCE: usize = 5;
const PAUSE: Duration = Duration::from_millis(50);
const UNPAID_COUNT: usize = 200;
const ORDER_SPACING_MS: i64 = 10;
/// The application's.
const WINDOW_MS: i64 = 30_000;

pub struct Shop {
    client: Client,
    producer: Producer,
    sequences: BTreeMap<(&'static str, i32), i32>,
    books: Books,
}

struct Books {
    start_ms: i64,
    order_count: usize,
}

impl Shop {
    pub fn open(mut client: Client) -> Result<Self> {
        let start_ms = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64;
        Ok(Self {
            producer: client.new_producer()?,
            client,
            sequences: BTreeMap::new(),
            books: Books {
                start_ms,
                order_count: 0,
            },
        })
    }

    /// Takes orders until `closing`, and then the payments that are left.
    pub fn trade(&mut self, payment_count: &AtomicUsize, closing: &AtomicBool) -> Result<()> {
        loop {
            let is_last = closing.load(Ordering::Relaxed);
            let (first, end) = (
                self.books.order_count,
                self.books.order_count + ORDERS_AT_ONCE,
            );
            self.write(ORDERS, first..end, customer)?;
            self.books.order_count = end;
            let paid = end.saturating_sub(if is_last { 0 } else { UNPAID_COUNT });
            self.write(
                PAYMENTS,
                payment_count.load(Ordering::Relaxed)..paid,
                amount,
            )?;
            payment_count.store(paid, Ordering::Relaxed);
            if is_last {
                return Ok(());
            }
            thread::sleep(PAUSE);
        }
    }

    fn write(
        &mut self,
        topic: &'static str,
        orders: Range<usize>,
        value: fn(usize) -> usize,
    ) -> Result<()> {
        let mut builders = BTreeMap::new();
        for order in orders {
            let partition = order as i32 % PARTITION_COUNT;
            let sequence = self.sequences.entry((topic, partition)).or_default();
            let builder = builders.entry(partition).or_insert_with(|| {
                let mut builder = BatchBuilder::new(Codec::None);
                builder.producer(self.producer.id, self.producer.epoch, *sequence);
                builder
            });
            let (key, value) = (order.to_string(), value(order).to_string());
            let time = Timestamp(self.books.time_ms(order));
            builder.push(time, Some(key.as_bytes()), Some(value.as_bytes()), &[]);
            *sequence += 1;
        }
        let batches = builders
            .iter_mut()
            .map(|(&index, each)| (index, each.finish()));
        Ok(self.client.produce(topic, batches.collect()).map(drop)?)
    }

    pub fn check_paid(&self, output: &str) -> Result<()> {
        self.books.check_paid(output)
    }

    pub fn check_totals(&self, output: &str) -> Result<()> {
        self.books.check_totals(output)
    }
}

fn customer(order: usize) -> usize {
    order % CUSTOMER_COUNT
}

/// No two are the same, so a step of a sum names its order.
fn amount(order: usize) -> usize {
    order + 1
}

impl Books {
    fn time_ms(&self, order: usize) -> i64 {
        self.start_ms + order as i64 * ORDER_SPACING_MS
    }

    /// Each order must be there once, with its customer and its amount.
    fn check_paid(&self, output: &str) -> Result<()> {
        let line = |order| format!("{order} {} {}", customer(order), amount(order));
        let mut due = BTreeSet::from_iter((0..self.order_count).map(line));
        for line in output.lines() {
            ensure!(due.remove(line), "{line:?} is repeated, or wrong");
        }
        none_left(&due)
    }

    /// Each line must add one order, of that customer and window, to the line before of its key.
    fn check_totals(&self, output: &str) -> Result<()> {
        let mut due = BTreeSet::from_iter((0..self.order_count).map(|order| {
            let window_ms = self.time_ms(order) / WINDOW_MS * WINDOW_MS;
            (format!("{}@{window_ms}", customer(order)), amount(order))
        }));
        let mut totals = BTreeMap::new();
        for line in output.lines() {
            let [key, count, sum] = Vec::from_iter(line.split(' '))[..] else {
                bail!("{line:?} is not a key, a count and a sum");
            };
            let total: (usize, usize) = (count.parse()?, sum.parse()?);
            let before = totals.insert(key, total).unwrap_or_default();
            let step = total.1.checked_sub(before.1);
            step.filter(|&step| total.0 == before.0 + 1 && due.remove(&(key.to_owned(), step)))
                .with_context(|| {
                    format!("{line:?} does not follow from {before:?} by a new order")
                })?;
        }
        none_left(&due)
    }
}

fn none_left(due: &BTreeSet<impl Ord + std::fmt::Debug>) -> Result<()> {
    match due.first() {
        Some(first) => bail!("{} are missing, such as {first:?}", due.len()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_output_passes() {
        let books = |order_count| Books {
            start_ms: 0,
            order_count,
        };
        assert!(books(2).check_paid("1 1 2\n0 0 1").is_ok());
        for wrong in ["0 0 1", "0 0 1\n1 1 2\n1 1 2", "0 0 1\n1 1 3"] {
            assert!(books(2).check_paid(wrong).is_err(), "{wrong}");
        }
        let firsts = String::from_iter((0..11).map(|n| format!("{n}@0 1 {}\n", n + 1)));
        let check = |rest| books(12).check_totals(&format!("{firsts}{rest}"));
        assert!(check("0@0 2 13").is_ok());
        // Lost, counted from an empty store, repeated, and counted twice.
        for wrong in ["", "0@0 1 12", "0@0 2 13\n0@0 2 13", "0@0 2 13\n0@0 3 25"] {
            assert!(check(wrong).is_err(), "{wrong}");
        }
    }
}
