//! The words, strings and marks of a `.proto` file.

/// A file's tokens, and a place among them. Past the end, each is empty.
pub(super) struct Tokens<'a> {
    text: &'a str,
    all: Vec<&'a str>,
    next: usize,
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '.' | '-')
}

fn string_length(text: &str, quote: char) -> usize {
    let mut is_escaped = true;
    let end = text.find(|letter| {
        let is_end = letter == quote && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        is_end
    });
    end.map_or(text.len(), |end| end + 1)
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut all = Vec::new();
        let mut rest = text.trim_start_matches('\u{feff}').trim_start();
        while let Some(first) = rest.chars().next() {
            let length = match first {
                _ if rest.starts_with("//") => rest.find(['\n', '\r']).unwrap_or(rest.len()),
                _ if rest.starts_with("/*") => rest[2..].find("*/").map_or(rest.len(), |end| end + 4),
                '"' | '\'' => string_length(rest, first),
                _ if is_in_word(first) => rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()),
                _ => first.len_utf8(),
            };
            all.extend(Some(&rest[..length]).filter(|token| !token.starts_with("//") && !token.starts_with("/*")));
            rest = rest[length..].trim_start();
        }
        Self { text, all, next: 0 }
    }

    pub fn peek(&self, ahead: usize) -> &'a str {
        self.all.get(self.next + ahead).copied().unwrap_or_default()
    }

    pub fn take(&mut self) -> &'a str {
        let token = self.peek(0);
        self.next += 1;
        token
    }

    pub fn takes(&mut self, token: &str) -> bool {
        let is_next = self.peek(0) == token;
        self.next += usize::from(is_next);
        is_next
    }

    pub fn unexpected(&self, expected: &str) -> String {
        let Some(found) = self.all.get(self.next) else { return format!("expected {expected}, found the end") };
        let line = self.text[..found.as_ptr().addr() - self.text.as_ptr().addr()].matches('\n').count() + 1;
        crate::verdict::clip(format_args!("line {line}: expected {expected}, found {found}"))
    }

    pub fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.takes(token) { Ok(()) } else { Err(self.unexpected(token)) }
    }

    /// A name, whose dots may have space around them.
    pub fn name(&mut self) -> Result<String, String> {
        if !self.peek(0).starts_with(is_in_word) {
            return Err(self.unexpected("a name"));
        }
        let mut name = self.take().to_owned();
        while (name.ends_with('.') && self.peek(0).starts_with(is_in_word)) || self.peek(0).starts_with('.') {
            name += self.take();
        }
        Ok(name)
    }

    pub fn number<N: TryFrom<i64>>(&mut self) -> Result<N, String> {
        let sign = if self.takes("-") || self.peek(0).starts_with('-') { -1 } else { 1 };
        let digits = self.peek(0).trim_start_matches('-');
        let number = match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
            Some(hex) => i64::from_str_radix(hex, 16).ok(),
            None => i64::from_str_radix(digits, 8).ok().filter(|_| digits.starts_with('0')).or(digits.parse().ok()),
        };
        let number = number.and_then(|it| it.checked_mul(sign)?.try_into().ok());
        number.ok_or_else(|| self.unexpected("a number")).inspect(|_| self.next += 1)
    }

    /// The tokens before the first of `ends` that is in no brackets.
    pub fn until(&mut self, ends: &[&str]) -> Result<&[&'a str], String> {
        let start = self.next;
        let mut depth = 0_usize;
        while depth > 0 || !ends.contains(&self.peek(0)) {
            match self.peek(0) {
                "{" | "[" | "(" => depth += 1,
                "}" | "]" | ")" if depth > 0 => depth -= 1,
                "}" | "]" | ")" | "" => return Err(self.unexpected(ends[0])),
                _ => {}
            }
            self.next += 1;
        }
        Ok(self.all.get(start..self.next).unwrap_or_default())
    }
}
