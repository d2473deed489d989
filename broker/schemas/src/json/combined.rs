//! `allOf`, `anyOf` and `oneOf`, on either side or both.

use std::collections::{BTreeMap, VecDeque};

use super::compare::Inclusion;
use super::{Combinator, Id, Node};
use crate::walk::Comparison;

impl Inclusion<'_> {
    pub fn combined(&mut self, reader_id: Id, writer_id: Id) {
        use Combinator::{All, Any, One};
        let (reader, writer) = (self.reader.node(reader_id), self.writer.node(writer_id));
        match (reader, writer) {
            (Node::Combined(All, read), Node::Combined(All, written)) => {
                self.products(read, written)
            }
            (Node::Combined(All, read), _) => {
                read.iter().for_each(|&part| self.compare(part, writer_id))
            }
            (Node::Combined(One, _), Node::Combined(Any, _)) => {
                self.fault(
                    "COMBINED_TYPE_CHANGED",
                    format_args!(
                        "a value may fit several branches of the writer's anyOf, which the \
                        reader's oneOf forbids"
                    ),
                );
            }
            (Node::Combined(_, read), Node::Combined(combinator @ (Any | One), written)) => {
                self.sums(read, written, *combinator)
            }
            (Node::Combined(One, read), Node::Combined(All, _))
                if self.count_takers(read, writer_id) > 1 =>
            {
                self.fault(
                    "COMBINED_TYPE_CHANGED",
                    format_args!("the writer's values fit several branches of the reader's oneOf"),
                );
            }
            (Node::Combined(..), Node::Combined(All, written))
                if written.iter().any(|&part| self.takes(reader_id, part)) => {}
            (Node::Combined(_, read), _) => {
                if self.count_takers(read, writer_id) == 0 {
                    self.type_changed(reader, writer);
                    self.explain(read, &[writer_id]);
                }
            }
            (_, Node::Combined(All, written)) => {
                if !written.iter().any(|&part| self.takes(reader_id, part)) {
                    self.type_changed(reader, writer);
                    self.explain(&[reader_id], written);
                }
            }
            _ => self.type_changed(reader, writer),
        }
    }

    fn count_takers(&mut self, branches: &[Id], writer: Id) -> usize {
        branches
            .iter()
            .filter(|&&branch| self.takes(branch, writer))
            .take(2)
            .count()
    }

    /// Each of the reader's demands must follow from one of the writer's.
    fn products(&mut self, read: &[Id], written: &[Id]) {
        let (unmet, spare) = self.unmatched(read, written, |this, read, written| {
            this.takes(read, written)
        });
        for at in unmet {
            let kind = if read.len() > written.len() {
                "PRODUCT_TYPE_EXTENDED"
            } else {
                "COMBINED_TYPE_SUBSCHEMAS_CHANGED"
            };
            let demand = self.reader.node(read[at]).kind();
            self.fault(
                kind,
                format_args!("the writer does not meet the reader's {demand}"),
            );
            self.explain(&[read[at]], &spare);
        }
    }

    /// Each of the writer's branches must have a branch of the reader's to itself.
    fn sums(&mut self, read: &[Id], written: &[Id], combinator: Combinator) {
        let (unread, spare) = self.unmatched(written, read, |this, written, read| {
            this.takes(read, written)
        });
        for at in unread {
            let kind = if read.len() < written.len() {
                "SUM_TYPE_NARROWED"
            } else {
                "COMBINED_TYPE_SUBSCHEMAS_CHANGED"
            };
            let branch = self.writer.node(written[at]).kind();
            self.at("/", &format!("{}/{at}", combinator.keyword()), |this| {
                this.fault(
                    kind,
                    format_args!("no branch of the reader's takes this {branch} of the writer's"),
                );
                this.explain(&spare, &[written[at]]);
            });
        }
    }

    /// Reports why the first two nodes of one kind do not agree, which names the property at fault.
    fn explain(&mut self, read: &[Id], written: &[Id]) {
        if !self.spend(read.len() * written.len()) {
            return;
        }
        let mut pairs = read
            .iter()
            .flat_map(|&read| written.iter().map(move |&written| (read, written)));
        let (reader, writer) = (self.reader, self.writer);
        if let Some((read, written)) =
            pairs.find(|&(r, w)| reader.node(r).kind() == writer.node(w).kind())
        {
            self.compare(read, written);
        }
    }

    /// Gives as many of `seekers` as possible a partner of their own that `suits` them, by augmenting
    /// paths. Returns the places of the seekers that have none, and the partners that are left.
    fn unmatched(
        &mut self,
        seekers: &[Id],
        partners: &[Id],
        suits: impl Fn(&mut Self, Id, Id) -> bool,
    ) -> (Vec<usize>, Vec<Id>) {
        let mut holders: Vec<Option<usize>> = vec![None; partners.len()];
        let mut lonely = Vec::new();
        'seekers: for start in 0..seekers.len() {
            // For each partner reached: the seeker that wants it, and the partner that that one gives up.
            let mut reached: BTreeMap<usize, (usize, Option<usize>)> = BTreeMap::new();
            let mut queue = VecDeque::from([(start, None)]);
            while let Some((seeker, held)) = queue.pop_front() {
                // Most schemas keep their order, so the partner in the same place is tried first.
                for partner in (0..partners.len()).map(|step| (seeker + step) % partners.len()) {
                    if !self.spend(1) {
                        break 'seekers;
                    } else if reached.contains_key(&partner)
                        || !suits(self, seekers[seeker], partners[partner])
                    {
                        continue;
                    }
                    reached.insert(partner, (seeker, held));
                    if let Some(holder) = holders[partner] {
                        queue.push_back((holder, Some(partner)));
                        continue;
                    }
                    for freed in std::iter::successors(Some(partner), |freed| reached[freed].1) {
                        holders[freed] = Some(reached[&freed].0);
                    }
                    continue 'seekers;
                }
            }
            lonely.push(start);
        }
        let spare = partners
            .iter()
            .zip(holders)
            .filter(|(_, holder)| holder.is_none());
        (lonely, spare.map(|(&id, _)| id).collect())
    }
}
