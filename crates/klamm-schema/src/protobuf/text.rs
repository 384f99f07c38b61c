//! From the text of a `.proto` file, in any syntax or edition, to its descriptor.
//!
//! It asks only for what decoding needs. Registries take much that protoc refuses, above all in options, so services,
//! reservations and all options but a few are passed over unread.

use super::descriptor::{Enum, EnumValue, Features, Field, File, Label, Message, Type};
use super::tokens::Tokens;

/// Declarations within declarations. protoc stops at 32.
const MAX_NESTING: usize = 64;

type Parsed<T = ()> = Result<T, String>;

pub(super) fn parse(text: &str) -> Parsed<File> {
    let mut parser = Parser { tokens: Tokens::new(text), depth: 0 };
    let mut file = File::default();
    let mut top = Message::default();
    while !parser.tokens.peek(0).is_empty() {
        parser.top_statement(&mut file, &mut top)?;
    }
    file.options.features = top.options.features;
    Ok(File { messages: top.messages, enums: top.enums, extensions: top.extensions, ..file })
}

/// The content of strings that stand side by side.
fn content(strings: &[&str]) -> String {
    strings.iter().map(|string| string.trim_matches(['"', '\''])).collect()
}

fn read_features(option: &[&str], features: &mut Features) {
    if option.first().is_some_and(|name| name.split('.').next() == Some("features")) {
        option.iter().for_each(|value| features.set(value));
    }
}

/// A field of this type, which is a scalar's keyword or else a name.
fn field_of(type_name: String) -> Field {
    let scalar = Type::from_str_name(&format!("TYPE_{}", type_name.to_uppercase())).filter(|kind| {
        !matches!(kind, Type::Message | Type::Enum | Type::Group) && type_name == type_name.to_lowercase()
    });
    match scalar {
        Some(kind) => Field { kind: kind.into(), ..Field::default() },
        None => Field { type_name, ..Field::default() },
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    depth: usize,
}

impl Parser<'_> {
    fn top_statement(&mut self, file: &mut File, top: &mut Message) -> Parsed {
        match self.tokens.peek(0) {
            "syntax" | "edition" | "package" | "import" => match self.tokens.until(&[";"])? {
                ["syntax", "=", value @ ..] => file.syntax = content(value),
                ["edition", ..] => "editions".clone_into(&mut file.syntax),
                ["package", name @ ..] => file.package = name.concat(),
                ["import", "public", name @ ..] => {
                    file.public_imports.push(file.imports.len() as i32);
                    file.imports.push(content(name));
                }
                ["import", "weak" | "option", name @ ..] | ["import", name @ ..] => file.imports.push(content(name)),
                _ => {}
            },
            "service" => {
                self.tokens.until(&["{"])?;
                self.tokens.take();
                self.tokens.until(&["}"])?;
                self.tokens.take();
            }
            _ if self.declaration(top)? => {}
            _ => return Err(self.tokens.unexpected("a message, an enum or another statement")),
        }
        Ok(())
    }

    /// Reads each statement between braces with `read`.
    fn block(&mut self, mut read: impl FnMut(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_NESTING {
            return Err(format!("its declarations pass the limit of {MAX_NESTING} levels"));
        }
        self.tokens.expect("{")?;
        self.depth += 1;
        while !self.tokens.takes("}") {
            if !self.tokens.takes(";") {
                read(self)?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    /// Reads what both a file and a message may hold, if that is next. Keywords are not reserved, so it looks ahead.
    fn declaration(&mut self, parent: &mut Message) -> Parsed<bool> {
        if matches!(self.tokens.peek(0), "export" | "local") && self.tokens.peek(3) == "{" {
            self.tokens.take();
        }
        match (self.tokens.peek(0), self.tokens.peek(2)) {
            (";", _) => drop(self.tokens.take()),
            ("option", _) => {
                let option = &self.tokens.until(&[";"])?[1..];
                parent.options.is_map_entry |= option == ["map_entry", "=", "true"];
                read_features(option, &mut parent.options.features);
            }
            ("message", "{") => {
                self.tokens.take();
                let name = self.tokens.name()?;
                parent.messages.push(self.message(name)?);
            }
            ("enum", "{") => parent.enums.push(self.enumeration()?),
            ("extend", "{") => {
                self.tokens.take();
                let extendee = self.tokens.name()?;
                self.block(|parser| {
                    let field = parser.field(parent)?;
                    parent.extensions.push(Field { extendee: extendee.clone(), ..field });
                    Ok(())
                })?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn message(&mut self, name: String) -> Parsed<Message> {
        let mut message = Message { name, ..Message::default() };
        let mut oneofs = 0;
        self.block(|parser| match (parser.tokens.peek(0), parser.tokens.peek(2)) {
            ("oneof", "{") => {
                oneofs += 1;
                parser.tokens.until(&["{"])?;
                parser.block(|parser| match parser.tokens.peek(0) {
                    "option" => parser.tokens.until(&[";"]).map(drop),
                    _ => parser.member(&mut message, Some(oneofs)),
                })
            }
            ("reserved" | "extensions", after) if after != "=" => parser.tokens.until(&[";"]).map(drop),
            _ if parser.declaration(&mut message)? => Ok(()),
            _ => parser.member(&mut message, None),
        })?;
        Ok(message)
    }

    fn member(&mut self, message: &mut Message, oneof: Option<i32>) -> Parsed {
        self.field(message).map(|field| message.fields.push(Field { oneof, ..field }))
    }

    /// A map or a group declares a message in `parent`.
    fn field(&mut self, parent: &mut Message) -> Parsed<Field> {
        let is_label =
            matches!(self.tokens.peek(0), "optional" | "required" | "repeated") && self.tokens.peek(2) != "=";
        let label = if is_label { self.tokens.take() } else { "" };
        let type_name = self.tokens.name()?;
        let entry = (type_name == "map" && self.tokens.takes("<")).then(|| self.entry()).transpose()?;
        let is_group = type_name == "group";
        let mut field = Field { name: self.tokens.name()?, is_optional: label == "optional", ..field_of(type_name) };
        field.label =
            Label::from_str_name(&format!("LABEL_{}", label.to_uppercase())).unwrap_or(Label::Optional).into();
        self.tokens.expect("=")?;
        field.number = self.tokens.number()?;
        self.options(&mut field)?;
        if let Some(entry) = entry {
            // No declared name can be the same.
            field.type_name = format!("{} entry", field.name);
            field.label = Label::Repeated.into();
            parent.messages.push(Message { name: field.type_name.clone(), ..entry });
        } else if is_group && self.tokens.peek(0) == "{" {
            field.kind = Type::Group.into();
            field.type_name = field.name.clone();
            field.name = field.name.to_lowercase();
            parent.messages.push(self.message(field.type_name.clone())?);
            return Ok(field);
        }
        self.tokens.expect(";").map(|()| field)
    }

    fn entry(&mut self) -> Parsed<Message> {
        let mut entry = Message::default();
        entry.options.is_map_entry = true;
        for (number, name, end) in [(1, "key", ","), (2, "value", ">")] {
            entry.fields.push(Field { name: name.to_owned(), number, ..field_of(self.tokens.name()?) });
            self.tokens.expect(end)?;
        }
        Ok(entry)
    }

    fn options(&mut self, field: &mut Field) -> Parsed {
        let mut has_more = self.tokens.takes("[");
        while has_more {
            match self.tokens.until(&["]", ","])? {
                ["packed", "=", value] => field.options.is_packed = Some(content(&[value]) == "true"),
                ["json_name", "=", value @ ..] => field.json_name = content(value),
                option => read_features(option, &mut field.options.features),
            }
            has_more = self.tokens.take() == ",";
        }
        Ok(())
    }

    fn enumeration(&mut self) -> Parsed<Enum> {
        self.tokens.take();
        let mut enumeration = Enum { name: self.tokens.name()?, values: Vec::new() };
        self.block(|parser| {
            if !matches!(parser.tokens.peek(0), "option" | "reserved") || parser.tokens.peek(1) == "=" {
                let name = parser.tokens.name()?;
                parser.tokens.expect("=")?;
                enumeration.values.push(EnumValue { name, number: parser.tokens.number()? });
            }
            parser.tokens.until(&[";"]).map(drop)
        })?;
        Ok(enumeration)
    }
}
