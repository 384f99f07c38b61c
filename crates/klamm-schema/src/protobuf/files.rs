//! The files that make up a registered schema. No file is opened.

use std::collections::BTreeSet;

use prost::Message as _;
use prost_reflect::DescriptorPool;

use super::descriptor::File;
use super::text;
use crate::registry::Schema;

/// The files that registries know without a reference, `google/protobuf` aside.
const BUILT_IN: &str = include_str!("built_in.txt");

pub(super) struct Files {
    /// The schema itself is the first.
    pub all: Vec<Source>,
    /// Imports that are neither registered nor built in. Most bring only options.
    pub missing: Vec<String>,
}

pub(super) struct Source {
    name: String,
    pub file: File,
    /// Whether it declares the entry types of its maps as messages, which then have indexes.
    pub declares_entries: bool,
}

fn source(name: &str, text: &str) -> Result<Source, String> {
    let descriptor = File::from_base64(text);
    let declares_entries = descriptor.is_some() || text.contains("map_entry");
    Ok(Source { name: name.to_owned(), file: descriptor.map_or_else(|| text::parse(text), Ok)?, declares_entries })
}

fn built_in_texts() -> impl Iterator<Item = (&'static str, &'static str)> {
    BUILT_IN.split("\n== ").skip(1).filter_map(|file| file.split_once(['\r', '\n']))
}

fn built_in(name: &str) -> Option<Source> {
    if let Some((_, text)) = built_in_texts().find(|(known, _)| *known == name) {
        return source(name, text).ok();
    }
    let file = File::decode(&*DescriptorPool::global().get_file_by_name(name)?.encode_to_vec()).ok()?;
    Some(Source { name: name.to_owned(), file, declares_entries: true })
}

impl Files {
    pub fn of(schema: &Schema) -> Result<Self, String> {
        let mut files = Self { all: vec![source("", &schema.text)?], missing: Vec::new() };
        for (name, text) in schema.imports.iter().rev() {
            files.all.push(source(name, text).map_err(|cause| format!("its reference {name}: {cause}"))?);
        }
        let mut seen: BTreeSet<_> = files.all.iter().map(|source| source.name.clone()).collect();
        let mut done = 0;
        while let Some(source) = files.all.get(done) {
            for name in source.file.imports.clone().into_iter().filter(|name| seen.insert(name.clone())) {
                match built_in(&name) {
                    Some(source) => files.all.push(source),
                    None => files.missing.push(name),
                }
            }
            done += 1;
        }
        // For Confluent's serializers, a schema that is only an `import public` stands for the file that it imports.
        let own = &files.all[0].file;
        if let ([only], []) = (&own.public_imports[..], &own.messages[..])
            && let Some(index) = files.all.iter().position(|it| Some(&it.name) == own.imports.get(*only as usize))
        {
            files.all.swap(0, index);
        }
        Ok(files)
    }

    /// For a schema that uses a well-known type without importing it.
    pub fn add_all_built_in(&mut self) {
        let google: Vec<_> = DescriptorPool::global().files().map(|file| file.name().to_owned()).collect();
        let names = google.iter().map(String::as_str).chain(built_in_texts().map(|(name, _)| name));
        self.all.extend(names.filter_map(built_in));
    }
}
