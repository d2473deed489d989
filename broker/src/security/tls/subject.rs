//! A certificate's subject as Java writes it by RFC 2253, which is Kafka's name for its user.

use std::fmt::Write;

use x509_parser::asn1_rs::{Any, Class, Tag, ToDer};
use x509_parser::prelude::{AttributeTypeAndValue, X509Name};

/// Any other attribute is written as its number, and its value in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn written(subject: &X509Name<'_>) -> String {
    let parts = subject.iter_rdn();
    let parts = parts.map(|part| Vec::from_iter(part.iter().map(attribute)).join("+"));
    let mut parts = Vec::from_iter(parts);
    parts.reverse();
    parts.join(",")
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let (number, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(each, _)| *each == number);
    if let Some(((_, keyword), text)) = keyword.zip(text(value)) {
        return format!("{keyword}={}", escaped(&text));
    }
    let mut written = format!("{}=#", keyword.map_or(&*number, |(_, keyword)| keyword));
    for byte in value.to_der_vec().unwrap_or_default() {
        _ = write!(written, "{byte:02x}");
    }
    written
}

/// Nothing is replaced or dropped, so two values never come out alike unless they read alike.
fn text(value: &Any<'_>) -> Option<String> {
    match (value.class(), value.tag()) {
        (Class::Universal, Tag::Utf8String | Tag::PrintableString | Tag::Ia5String) => {
            String::from_utf8(value.data.to_vec()).ok()
        }
        (Class::Universal, Tag::TeletexString) => {
            Some(value.data.iter().copied().map(char::from).collect())
        }
        (Class::Universal, Tag::BmpString) => {
            let (units, []) = value.data.as_chunks() else {
                return None;
            };
            let units = units.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).collect::<Result<_, _>>().ok()
        }
        _ => None,
    }
}

fn escaped(text: &str) -> String {
    let blanks = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(blanks).len()..text.trim_end_matches(blanks).len();
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        match character {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(character) || !inner.contains(&at) => {
                escaped.extend(['\\', character]);
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use x509_parser::prelude::FromDer;

    use super::*;

    fn der(tag: u8, content: &[u8]) -> Vec<u8> {
        [&[tag, content.len() as u8], content].concat()
    }

    /// Each attribute is the last number of a 2.5.4 type, its value's tag, and the value.
    fn subject(parts: &[&[(u8, u8, &[u8])]]) -> String {
        let attribute = |&(kind, tag, value): &(u8, u8, &[u8])| {
            der(0x30, &[der(6, &[0x55, 4, kind]), der(tag, value)].concat())
        };
        let parts = parts.iter();
        let parts = parts.flat_map(|p| der(0x31, &Vec::from_iter(p.iter().flat_map(attribute))));
        let name = der(0x30, &Vec::from_iter(parts));
        written(&X509Name::from_der(&name).unwrap().1)
    }

    #[test]
    fn the_last_part_comes_first() {
        let parts: [&[(u8, u8, &[u8])]; 3] = [
            &[(6, 0x13, b"NO")],
            &[(10, 0x0c, b"Shop"), (11, 0x0c, b"Sales")],
            &[(3, 0x0c, "Åse".as_bytes())],
        ];
        assert_eq!(subject(&parts), "CN=Åse,O=Shop+OU=Sales,C=NO");
    }

    #[test]
    fn no_value_passes_for_another() {
        for (kind, tag, value, written) in [
            (3, 0x0c, &b"a,OU=b"[..], r"CN=a\,OU\=b"),
            (3, 0x0c, b"  a b ", r"CN=\ \ a b\ "),
            (3, 0x0c, b"#+<>;\"\\\0", r#"CN=\#\+\<\>\;\"\\\00"#),
            (3, 0x14, b"\xc5", "CN=Å"),
            (3, 0x1e, b"\0\xc5\0s", "CN=Ås"),
            (3, 0x0c, b"\xc5", "CN=#0c01c5"),
            (3, 0x04, b"a", "CN=#040161"),
            (5, 0x13, b"7", "2.5.4.5=#130137"),
        ] {
            assert_eq!(subject(&[&[(kind, tag, value)]]), written);
        }
    }
}
