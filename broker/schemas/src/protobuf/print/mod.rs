//! Writes a descriptor as a `.proto` text, laid out as Confluent's registry does it.
//!
//! Messages keep their order in every style, as payloads name theirs by its place.

mod message;

use std::collections::BTreeSet;
use std::fmt::{Display, Write};

use prost_reflect::DescriptorPool;
use prost_reflect::prost_types::{
    EnumDescriptorProto, FileDescriptorProto, ServiceDescriptorProto, UninterpretedOption,
};

use super::join;
use super::names::Names;
use super::options::literal;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Canonical,
    /// With imports, options, fields and values sorted, and every type's name in full.
    Normalized,
}

/// The spelled options of any element.
macro_rules! options_of {
    ($element:expr) => {
        $element
            .options
            .as_ref()
            .map_or(&[][..], |options| &options.uninterpreted_option)
    };
}
use options_of;

pub(super) struct Printer<'a> {
    file: &'a FileDescriptorProto,
    pool: &'a DescriptorPool,
    names: Names,
    style: Style,
    /// Whether the text declared its maps' entries itself, as the Java client's does.
    has_entries: bool,
    text: String,
    depth: usize,
    /// Whether a blank line is due before the next.
    in_new_section: bool,
}

impl<'a> Printer<'a> {
    /// The options of `file` are [spelled](super::options::Options::spell), and its types resolved.
    pub fn new(
        file: &'a FileDescriptorProto,
        pool: &'a DescriptorPool,
        style: Style,
        has_entries: bool,
    ) -> Self {
        Printer {
            file,
            pool,
            names: Names::of(pool),
            style,
            has_entries,
            text: String::new(),
            depth: 0,
            in_new_section: false,
        }
    }

    pub fn file(mut self) -> String {
        let (file, package) = (self.file, self.file.package());
        self.line(format_args!(
            "syntax = \"proto{}\";",
            if self.is_proto3() { 3 } else { 2 }
        ));
        if !package.is_empty() {
            self.line(format_args!("package {package};"));
        }
        self.imports();
        self.option_statements(options_of!(file));
        self.in_new_section = true;
        let mut nested = self.nested(package, &file.message_type, &[], &file.extension);
        self.extensions(&file.extension, &mut nested);
        self.messages_before(usize::MAX, &mut nested);
        file.enum_type
            .iter()
            .for_each(|declared| self.enumeration(declared));
        self.in_new_section = true;
        file.service
            .iter()
            .for_each(|service| self.service(service));
        self.text
    }

    fn is_proto3(&self) -> bool {
        self.file.syntax() == "proto3"
    }

    fn line(&mut self, line: impl Display) {
        if std::mem::take(&mut self.in_new_section) && !self.text.ends_with("{\n") {
            self.text.push('\n');
        }
        _ = writeln!(self.text, "{:1$}{line}", "", 2 * self.depth);
    }

    fn block(&mut self, heading: impl Display, body: impl FnOnce(&mut Self)) {
        self.line(format_args!("{heading} {{"));
        let length = self.text.len();
        self.depth += 1;
        body(self);
        (self.depth, self.in_new_section) = (self.depth - 1, false);
        if self.text.len() == length {
            self.text.insert(length - 1, '}');
        } else {
            self.line('}');
        }
    }

    /// The items in their order, or in that of `key` when normalizing.
    fn ordered<T, K: Ord>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        if self.style == Style::Normalized {
            items.sort_by_key(key);
        }
        items
    }

    fn type_name<'n>(&self, dotted: &'n str, scope: &str) -> &'n str {
        match self.style {
            Style::Canonical => self.names.brief(dotted, scope, self.file.package()),
            Style::Normalized => dotted,
        }
    }

    fn imports(&mut self) {
        let file = self.file;
        let public: BTreeSet<_> = file
            .public_dependency
            .iter()
            .filter_map(|&at| file.dependency.get(at as usize))
            .collect();
        let mut seen = BTreeSet::new();
        let mut paths = self.ordered(
            file.dependency.iter().filter(|path| seen.insert(*path)),
            |path| *path,
        );
        paths.sort_by_key(|path| public.contains(path));
        self.in_new_section = true;
        for path in paths {
            let modifier = if public.contains(path) { "public " } else { "" };
            self.line(format_args!(
                "import {modifier}{};",
                literal(path.as_bytes())
            ));
        }
    }

    fn option_texts(&self, first: Vec<String>, options: &[UninterpretedOption]) -> Vec<String> {
        let spelled = options
            .iter()
            .map(|option| option.identifier_value().to_owned());
        // By name alone, as a repeated option's values keep their order.
        self.ordered(first.into_iter().chain(spelled), |text| {
            text.split(' ').next().map(str::to_owned)
        })
    }

    fn option_statements(&mut self, options: &[UninterpretedOption]) {
        self.in_new_section = true;
        for text in self.option_texts(Vec::new(), options) {
            self.line(format_args!("option {text};"));
        }
        self.in_new_section = true;
    }

    fn option_list(&self, first: Vec<String>, options: &[UninterpretedOption]) -> String {
        let texts = self.option_texts(first, options);
        if texts.is_empty() {
            String::new()
        } else {
            format!(" [{}]", texts.join(", "))
        }
    }

    fn reserved(&mut self, ranges: impl Iterator<Item = (i32, i32)>, max: i32, names: &[String]) {
        for range in self.ordered(ranges, |range| *range) {
            self.line(format_args!("reserved {};", range_text(range, max)));
        }
        for name in self.ordered(names, |name| *name) {
            self.line(format_args!("reserved {};", literal(name.as_bytes())));
        }
    }

    fn enumeration(&mut self, declared: &EnumDescriptorProto) {
        self.block(format_args!("enum {}", declared.name()), |this| {
            let ranges = declared
                .reserved_range
                .iter()
                .map(|range| (range.start(), range.end()));
            this.reserved(ranges, i32::MAX, &declared.reserved_name);
            this.option_statements(options_of!(declared));
            // The first value is the default, and the first name of a number is the one in JSON.
            let first = declared.value.first().map(|value| value.number());
            for value in this.ordered(&declared.value, |value| {
                (Some(value.number()) != first, value.number())
            }) {
                let options = this.option_list(Vec::new(), options_of!(value));
                this.line(format_args!(
                    "{} = {}{options};",
                    value.name(),
                    value.number()
                ));
            }
        });
    }

    fn service(&mut self, service: &ServiceDescriptorProto) {
        let scope = join(self.file.package(), service.name());
        self.block(format_args!("service {}", service.name()), |this| {
            this.option_statements(options_of!(service));
            for method in &service.method {
                let side = |streams, name| {
                    [
                        if streams { "stream " } else { "" },
                        this.type_name(name, &scope),
                    ]
                    .concat()
                };
                let input = side(method.client_streaming(), method.input_type());
                let output = side(method.server_streaming(), method.output_type());
                let heading = format!("rpc {} ({input}) returns ({output})", method.name());
                match options_of!(method) {
                    [] => this.line(heading + ";"),
                    options => this.block(heading, |this| this.option_statements(options)),
                }
            }
        });
    }
}

fn range_text((first, last): (i32, i32), max: i32) -> String {
    match last {
        _ if last == first => first.to_string(),
        _ if last >= max => format!("{first} to max"),
        _ => format!("{first} to {last}"),
    }
}
