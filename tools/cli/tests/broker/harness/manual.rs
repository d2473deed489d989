//! The tables in `docs/` that derive from the code.

use std::fs;
use std::path::Path;

/// Each table is its header line, by which it is found, and its rows.
/// `UPDATE_DOCS=1 cargo test the_manual` rewrites them.
pub fn assert_tables(name: &str, tables: &[(&str, Vec<String>)]) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../docs/{name}"));
    let page = fs::read_to_string(&path).unwrap();
    let mut fresh = page.clone();
    for (header, rows) in tables {
        let rule = format!("{}|", "|---".repeat(header.matches('|').count() - 1));
        let start = fresh.find(header).expect(header);
        let end = fresh[start..]
            .find("\n\n")
            .map_or(fresh.len() - 1, |length| start + length);
        fresh.replace_range(
            start..end,
            &format!("{header}\n{rule}\n{}", rows.join("\n")),
        );
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(&path, fresh).unwrap();
    }
    assert!(
        page == fresh,
        "docs/{name} is stale: run this test with UPDATE_DOCS=1"
    );
}
