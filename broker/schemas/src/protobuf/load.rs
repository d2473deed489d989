//! Reads a file and those that it imports, each from a text or a descriptor, into one pool.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::prost_types::field_descriptor_proto::Type;
use prost_reflect::prost_types::{
    DescriptorProto, EnumOptions, FieldDescriptorProto, FileDescriptorProto, UninterpretedOption,
};
use prost_reflect::{DescriptorPool, FileDescriptor};

use super::encoding::Extensions;
use super::options::{Options, rewrite};
use super::print::{Printer, Style};
use super::{Maps, Protobuf, builtin, guard, join};
use crate::document::without_comments;
use crate::limits::{Parts, check_name};
use crate::{Error, Reference};

/// The name of the schema's own file, as in Confluent's descriptors.
const OWN_NAME: &str = "default";

impl Protobuf {
    pub fn parse(text: &str, references: &[Reference]) -> Result<Self, Error> {
        let loader = || Loader {
            references,
            ..Loader::default()
        };
        let Some(bytes) = descriptor_in(text) else {
            return loader().finish(text);
        };
        // Going through its text makes it the same schema as that text, and proves that one valid.
        let mut first = loader();
        let file = first.add_own(first.decode(&bytes)?)?;
        let mut spelled = first.spelled(&bytes)?;
        copy_resolved(&file, &mut spelled);
        loader().finish(&Printer::new(&spelled, &first.pool, Style::Canonical, false).file())
    }
}

/// No `.proto` text with anything in it is base64, as each has a `;` or a `{`.
fn descriptor_in(text: &str) -> Option<Vec<u8>> {
    let letters: Vec<u8> = text
        .bytes()
        .filter(|byte| !matches!(byte, b'\r' | b'\n'))
        .collect();
    BASE64_STANDARD
        .decode(letters.trim_ascii())
        .ok()
        .filter(|bytes| !bytes.is_empty())
}

#[derive(Default)]
struct Loader<'a> {
    references: &'a [Reference],
    pool: DescriptorPool,
    maps: Maps,
    extensions: Extensions,
    /// For each file that is loaded, what importing it makes visible.
    exports: BTreeMap<String, BTreeSet<String>>,
    loading: BTreeSet<String>,
    parts: Parts,
}

impl Loader<'_> {
    fn finish(mut self, text: &str) -> Result<Protobuf, Error> {
        let mut declared = from_text(text)?;
        let file = self.add_own(declared.clone())?;
        copy_resolved(&file, &mut declared);
        let mut has_entries = false;
        for_each_message(&mut declared, &mut |_, message| {
            has_entries |= message
                .options
                .as_ref()
                .is_some_and(|o| is_set(&o.uninterpreted_option, "map_entry"));
        });
        let options = Options::new(&self.pool, &self.maps, &self.extensions);
        let descriptor = rewrite(
            &declared.encode_to_vec(),
            &mut Parts::default(),
            &|site, bytes| options.interpret(site, bytes),
        )?;
        let spelled = self.spelled(&descriptor)?;
        let print = |style, entries| Printer::new(&spelled, &self.pool, style, entries).file();
        let (canonical, normalized) = (
            print(Style::Canonical, has_entries),
            print(Style::Normalized, false),
        );
        // A name that was short may now be too long, and a stored schema must always parse.
        guard::text(&canonical).and(guard::text(&normalized))?;
        Ok(Protobuf {
            canonical,
            normalized,
            descriptor,
            file,
            maps: self.maps,
            extensions: self.extensions,
        })
    }

    /// A descriptor whose options are texts to print.
    fn spelled(&self, descriptor: &[u8]) -> Result<FileDescriptorProto, Error> {
        let options = Options::new(&self.pool, &self.maps, &self.extensions);
        let bytes = rewrite(descriptor, &mut Parts::default(), &|site, bytes| {
            options.spell(site, bytes)
        })?;
        FileDescriptorProto::decode(&bytes[..]).map_err(Error::invalid)
    }

    fn decode(&self, descriptor: &[u8]) -> Result<FileDescriptorProto, Error> {
        let wrong = |why: &dyn std::fmt::Display| {
            Error::invalid(format_args!(
                "it is neither a .proto text nor a descriptor in base64: {why}"
            ))
        };
        // This counts its parts and its depth before anything is built from them.
        let bytes = rewrite(descriptor, &mut Parts::default(), &|_, options| {
            Ok(options.to_vec())
        });
        let bytes = bytes.map_err(|error| {
            if matches!(error, Error::Limit(_)) {
                error
            } else {
                wrong(&error)
            }
        })?;
        FileDescriptorProto::decode(&bytes[..]).map_err(|error| wrong(&error))
    }

    fn import(&mut self, path: &str) -> Result<(), Error> {
        check_name(path)?;
        if self.exports.contains_key(path) {
            return Ok(());
        } else if self.loading.contains(path) {
            return Err(Error::invalid(format_args!(
                "{path:?} imports itself, directly or not"
            )));
        }
        let given = self
            .references
            .iter()
            .rfind(|reference| reference.name == path);
        let file = match given.map(|reference| reference.text.clone()).or_else(|| builtin::text(path)) {
            Some(text) => descriptor_in(&text).map_or_else(|| from_text(&text), |bytes| self.decode(&bytes)),
            None => Ok(builtin::well_known(path).ok_or_else(|| {
                Error::invalid(format_args!("the import {path:?} is unknown: register that file, and add a reference of that name"))
            })?),
        };
        let added = file.and_then(|file| self.add(path, file));
        added
            .map(drop)
            .map_err(|error| error.within(format_args!("reference {path}")))
    }

    /// The schema's own file, which completes the pool.
    fn add_own(&mut self, file: FileDescriptorProto) -> Result<FileDescriptor, Error> {
        let file = self.add(OWN_NAME, file)?;
        self.extensions = Extensions::of(&self.pool)?;
        Ok(file)
    }

    fn add(&mut self, path: &str, mut file: FileDescriptorProto) -> Result<FileDescriptor, Error> {
        guard::file(&file)?;
        self.loading.insert(path.to_owned());
        let public: BTreeSet<i32> = file.public_dependency.drain(..).collect();
        let (mut visible, mut exports) = (BTreeSet::new(), BTreeSet::from([path.to_owned()]));
        for (at, import) in (0..).zip(&file.dependency) {
            self.import(import)?;
            // The pool follows only one step of public imports, so it is given them all.
            if !visible.contains(import) || (public.contains(&at) && !exports.contains(import)) {
                visible.extend(self.exports[import].iter().cloned());
                exports.extend(
                    self.exports[import]
                        .iter()
                        .filter(|_| public.contains(&at))
                        .cloned(),
                );
            }
        }
        self.exports.insert(path.to_owned(), exports);
        (file.name, file.dependency, file.weak_dependency) = (
            Some(path.to_owned()),
            visible.into_iter().collect(),
            Vec::new(),
        );
        let bare = self.bare(file)?;
        self.pool
            .add_file_descriptor_proto(bare)
            .map_err(Error::invalid)?;
        self.pool
            .get_file_by_name(path)
            .ok_or_else(|| Error::invalid("the file has no name"))
    }

    /// The file with only what the pool needs. Confluent takes any option, even one that is not declared.
    fn bare(&mut self, mut file: FileDescriptorProto) -> Result<FileDescriptorProto, Error> {
        file.enum_type
            .iter_mut()
            .for_each(|declared| declared.reserved_range.clear());
        for_each_message(&mut file, &mut |name, message| {
            let is_entry = message
                .options
                .as_ref()
                .is_some_and(|o| o.map_entry() || is_set(&o.uninterpreted_option, "map_entry"));
            if is_entry
                && message
                    .field
                    .iter()
                    .map(FieldDescriptorProto::number)
                    .eq([1, 2])
            {
                self.maps.0.insert(name.to_owned());
            }
            message.reserved_range.clear();
            message
                .enum_type
                .iter_mut()
                .for_each(|declared| declared.reserved_range.clear());
            // proto2 lets two fields have one name in JSON.
            message
                .field
                .iter_mut()
                .for_each(|field| field.json_name.clone_from(&field.name));
        });
        let bytes = rewrite(&file.encode_to_vec(), &mut self.parts, &|site, options| {
            let of_enum =
                (site.options.name() == "EnumOptions").then(|| EnumOptions::decode(options).ok());
            let allow_alias = of_enum
                .flatten()
                .map(|o| o.allow_alias() || is_set(&o.uninterpreted_option, "allow_alias"));
            Ok(EnumOptions {
                allow_alias,
                ..EnumOptions::default()
            }
            .encode_to_vec())
        })?;
        FileDescriptorProto::decode(&bytes[..]).map_err(Error::invalid)
    }
}

fn from_text(text: &str) -> Result<FileDescriptorProto, Error> {
    let text = without_comments(text);
    if text.trim().is_empty() {
        return Err(Error::invalid("the schema is empty"));
    }
    guard::text(&text)?;
    let parsed = protox::file::File::from_source(OWN_NAME, &text).map_err(|error| {
        // Only this form has the line and the column.
        let message = format!("{error:?}");
        Error::invalid(message.replacen(&format!("{OWN_NAME}:"), "line ", 1))
    })?;
    Ok(FileDescriptorProto {
        source_code_info: None,
        ..parsed.into()
    })
}

fn is_set(options: &[UninterpretedOption], name: &str) -> bool {
    options.iter().any(|option| {
        matches!(&option.name[..], [part] if part.name_part == name && !part.is_extension)
            && option.identifier_value() == "true"
    })
}

/// Calls `each` with every message and its full name.
fn for_each_message(
    file: &mut FileDescriptorProto,
    each: &mut impl FnMut(&str, &mut DescriptorProto),
) {
    fn within(
        scope: &str,
        messages: &mut [DescriptorProto],
        each: &mut impl FnMut(&str, &mut DescriptorProto),
    ) {
        for message in messages {
            let name = join(scope, message.name());
            each(&name, message);
            within(&name, &mut message.nested_type, each);
        }
    }
    within(
        file.package.as_deref().unwrap_or(""),
        &mut file.message_type,
        each,
    );
}

/// Gives the fields and methods of `declared` the full names of their types.
fn copy_resolved(resolved: &FileDescriptor, declared: &mut FileDescriptorProto) {
    fn fields(from: &[FieldDescriptorProto], to: &mut [FieldDescriptorProto]) {
        for (from, to) in from.iter().zip(to) {
            if to.r#type() != Type::Group {
                to.r#type = from.r#type;
            }
            (to.type_name, to.extendee) = (from.type_name.clone(), from.extendee.clone());
        }
    }
    fn messages(from: &[DescriptorProto], to: &mut [DescriptorProto]) {
        for (from, to) in from.iter().zip(to) {
            fields(&from.field, &mut to.field);
            fields(&from.extension, &mut to.extension);
            messages(&from.nested_type, &mut to.nested_type);
        }
    }
    let resolved = resolved.file_descriptor_proto();
    fields(&resolved.extension, &mut declared.extension);
    messages(&resolved.message_type, &mut declared.message_type);
    let methods = declared
        .service
        .iter_mut()
        .flat_map(|service| &mut service.method);
    for (from, to) in resolved
        .service
        .iter()
        .flat_map(|service| &service.method)
        .zip(methods)
    {
        (to.input_type, to.output_type) = (from.input_type.clone(), from.output_type.clone());
    }
}
