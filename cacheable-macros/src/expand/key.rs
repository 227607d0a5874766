//! Code that renders keys.

use proc_macro2::{Span, TokenStream};
use quote::format_ident;
use syn::{Ident, Member};

use super::expansion::Expansion;
use crate::attribute::Attribute;
use crate::key::Key;
use crate::place::Place;
use crate::syntax::{is_place, same_name};
use crate::template::{Part, Placeholder, Template};

/// `KeyWriter::new("user:<id>").literal("user:").display(&id).finish()`
pub fn render(private: &TokenStream, template: &Template) -> TokenStream {
    chain(private, template, |placeholder| {
        let place = &placeholder.place;
        write(placeholder, &borrow(place, &place.variable))
    })
}

fn chain(
    private: &TokenStream,
    template: &Template,
    mut fill: impl FnMut(&Placeholder) -> TokenStream,
) -> TokenStream {
    let source = template.source.value();
    let steps = template.parts.iter().map(|part| match part {
        Part::Text(text) => code!(.literal(#text)),
        Part::Placeholder(placeholder) => fill(placeholder),
    });
    code!(#private::KeyWriter::new(#source) #(#steps)* .finish())
}

fn write(placeholder: &Placeholder, value: &TokenStream) -> TokenStream {
    match placeholder.hashed {
        true => code!(at placeholder.place.variable => .hash(#value)),
        false => code!(at placeholder.place.variable => .display(#value)),
    }
}

fn borrow(place: &Place, variable: &Ident) -> TokenStream {
    let fields = place.fields.iter().map(generated);
    code!(at place.variable => &#variable #(.#fields)*)
}

/// Marks a field as generated, or for a misspelt one the compiler would offer to replace the template.
fn generated(field: &Member) -> Member {
    let mut field = field.clone();
    if let Member::Named(name) = &mut field {
        name.set_span(name.span().resolved_at(Span::mixed_site()));
    }
    field
}

/// How many keys an expression may give.
#[derive(Clone, Copy)]
pub(super) enum Count {
    One,
    Any,
}

impl Expansion<'_> {
    /// An expression that gives the `Key`.
    pub(super) fn key(&self, key: &Key) -> TokenStream {
        self.key_with(key, Count::One, |placeholder| self.write(placeholder))
    }

    /// An expression that gives a `Vec` of them.
    pub(super) fn keys(&self, key: &Key) -> TokenStream {
        self.key_with(key, Count::Any, |placeholder| self.write(placeholder))
    }

    fn key_with(
        &self,
        key: &Key,
        count: Count,
        fill: impl FnMut(&Placeholder) -> TokenStream,
    ) -> TokenStream {
        let private = &self.private;
        match (key, count) {
            (Key::Template(template), Count::One) => chain(private, template, fill),
            (Key::Template(template), Count::Any) => {
                let key = chain(private, template, fill);
                code!(#private::into_keys(#key))
            }
            (Key::Expr(expr), _) => {
                let borrowed = code!(at expr => &(#expr));
                match count {
                    Count::One => code!(#private::to_key(#borrowed)),
                    Count::Any if is_place(expr) => code!(#private::to_keys(#borrowed)),
                    Count::Any => code!(#private::into_keys(#expr)),
                }
            }
        }
    }

    fn write(&self, placeholder: &Placeholder) -> TokenStream {
        let private = &self.private;
        let place = &placeholder.place;
        let value = self.borrow_placeholder(place);
        match self.options.attribute {
            Attribute::Cacheable if !placeholder.hashed => {
                let digits =
                    code!({ use #private::probes::*; (&&#private::Probe::of(#value)).digits() });
                code!(at place.variable => .display_read(#value, #digits))
            }
            Attribute::Evict if !placeholder.hashed => {
                code!(at place.variable => .display_evicted(#value))
            }
            _ => write(placeholder, &value),
        }
    }

    pub(super) fn borrow_placeholder(&self, place: &Place) -> TokenStream {
        borrow(place, &self.resolve(&place.variable))
    }

    /// A closure from the returned value to what `key` gives. The body consumes the arguments, so a
    /// template renders its other placeholders now:
    ///
    /// ```text
    /// let part0 = KeyWriter::new(…).display(&org);
    /// move |result| KeyWriter::new(…).literal(…).append(&part0).literal(…).display(&result.id).finish()
    /// ```
    pub(super) fn key_from(&self, result: &Ident, key: &Key, count: Count) -> TokenStream {
        let private = &self.private;
        let mut early = Vec::new();
        let late = self.key_with(key, count, |placeholder| {
            let step = self.write(placeholder);
            if same_name(&placeholder.place.variable, result) {
                return step;
            }
            let part = format_ident!("__part{}", early.len(), span = Span::mixed_site());
            early.push(code!(let #part = #private::KeyWriter::new("") #step;));
            code!(.append(&#part))
        });
        code!({ #(#early)* move |#result| #late })
    }

    /// What a writer that is dropped before it has its result is counted under: the template, or else the function's name.
    pub(super) fn label(&self, key: &Key) -> String {
        match key {
            Key::Template(template) => template.source.value(),
            Key::Expr(_) => format!("<result of {}>", self.function.name()),
        }
    }

    /// The token that declares `name`, moved to the template so that errors point there.
    fn resolve(&self, name: &Ident) -> Ident {
        let batch_id = self
            .options
            .batch
            .as_ref()
            .map(|batch| &batch.id)
            .filter(|id| same_name(id, name));
        let argument = || self.function.argument(name).map(|argument| argument.name);
        let mut declared = batch_id
            .cloned()
            .or_else(argument)
            .unwrap_or_else(|| name.clone());
        declared.set_span(declared.span().located_at(name.span()));
        declared
    }
}
