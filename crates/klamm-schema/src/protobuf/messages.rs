//! The messages of one schema, and the indexes by which a payload names one.

use std::collections::BTreeMap;

use super::descriptor;
use super::error::invalid;
use super::files::Files;
use super::pool::{Pool, qualify};
use super::read::Reader;
use super::walk::Costs;
use super::wire::read_varint;
use super::write::Writer;
use crate::framing::{Frame, write_zigzag};
use crate::registry::Schema;
use crate::{Invalid, InvalidKind, Value};

/// protoc itself stops at 32 levels of nested declarations.
const MAX_INDEXES: usize = 32;

pub(crate) struct Messages {
    all: Vec<Message>,
    by_indexes: BTreeMap<Vec<u64>, usize>,
    pool: Pool,
    costs: Costs,
}

pub(crate) struct Message {
    /// Its place in the pool.
    index: usize,
    /// As a payload carries them.
    pub(super) indexes: Vec<u8>,
}

/// Each message's name with its indexes, counted in two ways: with the entry types of maps, and without.
fn list(scope: &str, siblings: &[descriptor::Message], above: &[Vec<u64>; 2]) -> Vec<(String, [Vec<u64>; 2])> {
    let declared = (0..).zip(siblings).filter(|(_, message)| !message.options.is_map_entry);
    let with_children = |(without, (with, message)): (u64, (u64, &descriptor::Message))| {
        let name = qualify(scope, &message.name);
        let paths = [[&above[0][..], &[with]].concat(), [&above[1][..], &[without]].concat()];
        let children = list(&name, &message.messages, &paths);
        std::iter::once((name, paths)).chain(children)
    };
    (0..).zip(declared).flat_map(with_children).collect()
}

fn encode_indexes(path: &[u64]) -> Vec<u8> {
    let (mut encoded, path) = (Vec::new(), if path == [0] { &[] } else { path });
    std::iter::once(&(path.len() as u64)).chain(path).for_each(|number| write_zigzag(*number as i64, &mut encoded));
    encoded
}

impl Messages {
    pub fn of(schema: &Schema) -> Result<Self, String> {
        let mut files = Files::of(schema)?;
        let own = &files.all[0];
        let listed = list(&own.file.package, &own.file.messages, &Default::default());
        // Serializers count the messages that the registered form declares. Where that names none, the other count does.
        let (first, second) = if own.declares_entries { (0, 1) } else { (1, 0) };
        let roots = |pool: &Pool| listed.iter().filter_map(|(name, _)| pool.message(name)).collect::<Vec<_>>();
        let mut pool = Pool::of(&files);
        if pool.reach(roots(&pool)).is_err() {
            files.add_all_built_in();
            pool = Pool::of(&files);
        }
        let reached = pool.reach(roots(&pool)).map_err(|name| match &files.missing[..] {
            [] => format!("type {name} is not defined, in it or in a reference"),
            missing => format!("type {name} is not defined, and it has no reference for {}", missing.join(", ")),
        })?;
        let paths =
            |way: usize| listed.iter().enumerate().map(move |(number, (_, paths))| (paths[way].clone(), number));
        let by_indexes = paths(second).chain(paths(first)).collect();
        let indexes = listed.iter().map(|(_, paths)| encode_indexes(&paths[first]));
        let all = roots(&pool).into_iter().zip(indexes).map(|(index, indexes)| Message { index, indexes }).collect();
        Ok(Self { all, by_indexes, costs: Costs::of(&pool, &reached), pool })
    }

    pub fn name(&self, message: &Message) -> &str {
        &self.pool.messages[message.index].name
    }

    pub fn names(&self) -> Vec<&str> {
        self.all.iter().map(|message| self.name(message)).collect()
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.all.iter().position(|message| self.name(message) == name)
    }

    pub(super) fn get(&self, number: usize) -> &Message {
        &self.all[number]
    }

    /// The message that a payload names, and the frame without its indexes.
    pub fn open<'a>(&self, mut frame: Frame<'a>) -> Result<(&Message, Frame<'a>), Invalid> {
        let (mut input, mut path) = (frame.header_tail.unwrap_or(frame.body), [0; MAX_INDEXES]);
        let mut read = || {
            let mut next = || read_varint(&mut input).filter(|zigzag| zigzag & 1 == 0).map(|zigzag| zigzag >> 1);
            let count = usize::try_from(next()?).ok()?;
            path.get_mut(..count)?.iter_mut().try_for_each(|index| next().map(|read| *index = read))?;
            // A lone zero stands for the first message.
            Some(count.max(1))
        };
        let undecodable = |cause: std::fmt::Arguments<'_>| invalid(InvalidKind::Undecodable, cause).at(frame.start);
        let count = read().ok_or_else(|| undecodable(format_args!("expected message indexes after the schema id")))?;
        let path = &path[..count];
        let unknown = || undecodable(format_args!("expected the indexes of a message in the schema, found {path:?}"));
        let message = self.get(*self.by_indexes.get(path).ok_or_else(unknown)?);
        if frame.header_tail.is_none() {
            (frame.start, frame.body) = (frame.start + frame.body.len() - input.len(), input);
        }
        Ok((message, frame))
    }

    pub(super) fn needs_walk(&self, length: usize) -> bool {
        self.costs.needs_walk(length)
    }

    pub(super) fn walk(&self, message: &Message, frame: Frame<'_>) -> Result<(), Invalid> {
        self.costs.walk(&self.pool, message.index, frame.body, frame.start)
    }

    pub fn read_value(&self, frame: Frame<'_>) -> Result<Value, Invalid> {
        let (message, frame) = self.open(frame)?;
        self.walk(message, frame)?;
        Reader::new(&self.pool, &self.costs).message(message.index, frame.body).map_err(|error| error.at(frame.start))
    }

    /// Writes `value`, with the bytes of `original` for all that it has left alone, if that can be read.
    pub fn rewrite(&self, original: Frame<'_>, value: &Value, into: &mut Vec<u8>) -> Result<(), Invalid> {
        let (message, opened) = self.open(original)?;
        let old = if self.walk(message, opened).is_ok() { opened.body } else { &[] };
        let body = Writer { pool: &self.pool, costs: &self.costs, depth: 0 }.message(message.index, old, value)?;
        into.extend(&original.body[..original.body.len() - opened.body.len()]);
        self.walk(message, Frame { body: &body, start: into.len(), ..opened }).map_err(Invalid::in_writing)?;
        into.extend(body);
        Ok(())
    }
}
