//! Arrays. A tuple is open, closed or partly open as an object is, by its schema for further items.

use super::compare::Inclusion;
use super::unevaluated::{Key, Listing};
use super::{Array, Id, Node};
use crate::walk::Comparison;

impl<'a> Inclusion<'a> {
    pub fn arrays(&mut self, reader: &'a Array, writer: &'a Array) {
        let others = self.unevaluated(Listing::Array(reader), Listing::Array(writer));
        let listed = reader.prefix.len().max(writer.prefix.len());
        for at in 0..listed {
            self.at("/items/", &at.to_string(), |this| {
                match (reader.prefix.get(at), writer.prefix.get(at)) {
                    (Some(&read), Some(&written)) => this.compare(read, written),
                    (Some(&read), None) => this.item_added(read, others.schema_for(Key::Item(at))),
                    (None, _) => this.item_removed(reader.rest, writer.prefix[at]),
                }
            });
        }
        if listed > 0 {
            let kinds = ["ADDITIONAL_ITEMS_REMOVED", "ADDITIONAL_ITEMS_NARROWED"];
            self.at("/additionalItems", "", |this| {
                this.rest(reader.rest, writer.rest, kinds, "items")
            });
        } else {
            self.at("/items", "", |this| {
                this.rest(reader.rest, writer.rest, ["SCHEMA_ADDED"; 2], "items")
            });
        }
        match (reader.contains, writer.contains) {
            (Some(read), Some(written)) => self.compare_at("contains", read, written),
            (Some(_), None) => self.fault_at(
                "contains",
                "SCHEMA_ADDED",
                format_args!("only the reader demands such an item"),
            ),
            (None, _) => {}
        }
        if reader.is_unique && !writer.is_unique {
            self.fault_at(
                "uniqueItems",
                "UNIQUE_ITEMS_ADDED",
                format_args!("the writer may repeat an item, and the reader forbids that"),
            );
        }
        self.bounds(&reader.bounds, &writer.bounds);
    }

    fn item_added(&mut self, read: Id, written: Id) {
        if !self.takes(read, written) {
            let kind = match self.writer.node(written) {
                Node::Any => "ITEM_ADDED_TO_OPEN_CONTENT_MODEL",
                _ => "ITEM_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
            };
            self.fault(
                kind,
                format_args!(
                    "the writer does not list this item, and allows more in it than the reader"
                ),
            );
        }
    }

    fn item_removed(&mut self, read: Id, written: Id) {
        if !self.takes(read, written) {
            let kind = match self.reader.node(read) {
                Node::Never => "ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL",
                _ => "ITEM_REMOVED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
            };
            self.fault(
                kind,
                format_args!(
                    "the reader does not list this item, and allows less in it than the writer"
                ),
            );
        }
    }
}
