//! Key templates, such as `"user:<id>:<filter:hash>"`.

use proc_macro2::Span;
use syn::{Ident, Index, LitStr, Member};

use crate::place::Place;

pub struct Template {
    pub source: LitStr,
    pub parts: Vec<Part>,
}

pub enum Part {
    Text(String),
    Placeholder(Placeholder),
}

/// `<variable.field.field:hash>`. Its identifiers have the span of the template.
pub struct Placeholder {
    pub place: Place,
    pub hashed: bool,
}

/// What is wrong with a template, and what to write instead.
type Complaint = String;

impl Template {
    pub fn parse(source: &LitStr) -> syn::Result<Self> {
        match parts(&source.value(), source.span()) {
            Ok(parts) => Ok(Self {
                source: source.clone(),
                parts,
            }),
            Err(complaint) => Err(syn::Error::new(source.span(), complaint)),
        }
    }

    /// What each placeholder names, in order.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.parts.iter().filter_map(|part| match part {
            Part::Placeholder(placeholder) => Some(&placeholder.place),
            Part::Text(_) => None,
        })
    }
}

fn parts(template: &str, span: Span) -> Result<Vec<Part>, Complaint> {
    check_characters(template)?;
    let mut pieces = template.split('<');
    let prefix = pieces.next().unwrap_or_default();
    if prefix.trim().is_empty() {
        return Err(format!(
            "a template starts with text that names what it holds, such as \"user:{}\"",
            if template.contains('<') {
                template.trim()
            } else {
                "<id>"
            }
        ));
    }

    let mut parts = vec![text(prefix)?];
    let mut pieces = pieces.peekable();
    while let Some(piece) = pieces.next() {
        let Some((inside, after)) = piece.split_once('>') else {
            return Err(format!(
                "`<{piece}` is not closed: a placeholder is written `<id>`"
            ));
        };
        parts.push(Part::Placeholder(placeholder(inside, span)?));
        // Rendering escapes every `:` in a value, so only a `:` shows where one value ends.
        if pieces.peek().is_some() && !after.contains(':') {
            return Err(format!(
                "different arguments could give the same key: \
                 put a `:` between `<{inside}>` and the next placeholder"
            ));
        }
        if !after.is_empty() {
            parts.push(text(after)?);
        }
    }
    Ok(parts)
}

fn check_characters(template: &str) -> Result<(), Complaint> {
    if let Some(control) = template.chars().find(|c| c.is_control()) {
        return Err(format!(
            "a template cannot hold the control character {control:?}: remove it"
        ));
    }
    if template.contains('*') {
        return Err(
            "a `*` is no wildcard here, and would match only itself: to evict many entries, \
                    give their readers `tags = [\"user:<id>\"]` and evict that `tag`"
                .into(),
        );
    }
    if let Some(name) = dollar_variable(template) {
        return Err(format!(
            "placeholders go in angle brackets: write `<{name}>` for `${name}`"
        ));
    }
    if !template.contains(['{', '}']) {
        return Ok(());
    }
    let respelt = template
        .replace("${", "<")
        .replace('{', "<")
        .replace('}', ">");
    Err(match parts(&respelt, Span::call_site()) {
        Ok(_) => format!("placeholders go in angle brackets: write {respelt:?}"),
        Err(_) => "a template cannot hold braces: a placeholder is written `<id>`".into(),
    })
}

/// The `id` of `$id`.
fn dollar_variable(template: &str) -> Option<&str> {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    let after_signs = template.split('$').skip(1);
    after_signs
        .filter_map(|rest| rest.split(|c| !is_in_name(c)).next())
        .find(|word| word.starts_with(|c: char| !c.is_numeric()))
}

fn text(text: &str) -> Result<Part, Complaint> {
    if text.contains('>') {
        return Err(
            "this template has a `>` without a `<`: a placeholder is written `<id>`".into(),
        );
    }
    Ok(Part::Text(text.to_owned()))
}

fn placeholder(inside: &str, span: Span) -> Result<Placeholder, Complaint> {
    let (path, hashed) = match inside.split_once(':') {
        None => (inside, false),
        Some((path, format)) if format.trim() == "hash" => (path, true),
        Some((path, format)) => {
            return Err(format!(
                "unknown format `:{format}`: write `<{path}>` or `<{path}:hash>`"
            ));
        }
    };
    let mut names = path.split('.').map(str::trim);
    let variable = names.next().and_then(|name| variable(name, span));
    let fields = names.map(|name| member(name, span)).collect();
    match (variable, fields) {
        (Some(variable), Some(fields)) => Ok(Placeholder {
            place: Place { variable, fields },
            hashed,
        }),
        _ => Err(format!(
            "`<{inside}>` is not a name or a field, like `<id>` or `<query.page>`; \
             to compute a key, pass an expression that gives a `Key`: `key = user_key(id)`"
        )),
    }
}

pub fn variable(name: &str, span: Span) -> Option<Ident> {
    match name {
        "self" => Some(Ident::new(name, span)),
        _ => identifier(name, span),
    }
}

fn member(name: &str, span: Span) -> Option<Member> {
    match name.parse() {
        Ok(index) => Some(Member::Unnamed(Index { index, span })),
        Err(_) => identifier(name, span).map(Member::Named),
    }
}

/// A keyword needs no `r#` in a template.
fn identifier(name: &str, span: Span) -> Option<Ident> {
    let name = name.strip_prefix("r#").unwrap_or(name);
    let raw: Ident = syn::parse_str(&format!("r#{name}")).ok()?;
    // The lexer skips comments, so it may have read less than the whole name.
    (raw == format!("r#{name}")).then(|| Ident::new_raw(name, span))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECES: &[&str] = &[
        "<",
        "<",
        ">",
        ">",
        ":",
        ".",
        "<id>",
        ":<a.0>",
        "id",
        "hash",
        "self",
        "Self",
        "crate",
        "_",
        "r#",
        "type",
        "0",
        "4294967296",
        "+",
        "{",
        "}",
        "$",
        " ",
        "\n",
        "é",
        "e\u{301}",
        "²",
        "東",
        "🦀",
        "'",
        "\"",
        "\\",
        "/*",
        "*/",
        "//",
        "(",
        "#",
    ];

    #[test]
    fn any_text_gives_a_complaint_or_an_unambiguous_template() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut with_placeholders = 0;
        for _ in 0..100_000 {
            let mut pieces = |most| -> String {
                (0..random.usize(..=most))
                    .map(|_| PIECES[random.usize(..PIECES.len())])
                    .collect()
            };
            let template = format!("{}<{}>{}", pieces(2), pieces(3), pieces(3));
            if let Ok(parts) = parts(&template, Span::call_site()) {
                assert_unambiguous(&parts, &template);
                with_placeholders += 1;
            }
        }
        assert!(
            with_placeholders > 100,
            "only {with_placeholders} were valid"
        );
    }

    fn assert_unambiguous(parts: &[Part], template: &str) {
        assert!(matches!(parts[0], Part::Text(_)), "{template:?}");
        let mut separated = true;
        for part in parts {
            match part {
                Part::Text(text) => {
                    assert!(!text.contains(['{', '}', '<', '>', '\n']), "{template:?}");
                    separated |= text.contains(':');
                }
                Part::Placeholder(_) => assert!(std::mem::take(&mut separated), "{template:?}"),
            }
        }
    }
}
