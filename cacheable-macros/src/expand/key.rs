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

impl Expansion<'_> {
    /// An expression that gives the `Key` or, for an eviction, a `Vec` of them.
    pub(super) fn key(&self, key: &Key) -> TokenStream {
        let private = &self.private;
        match key {
            Key::Template(template) => self.render(template, |placeholder| self.write(placeholder)),
            Key::Expr(expr) => {
                let borrowed = code!(at expr => &(#expr));
                match self.is_eviction() {
                    false => code!(#private::to_key(#borrowed)),
                    true if is_place(expr) => code!(#private::to_keys(#borrowed)),
                    true => code!(#private::into_keys(#expr)),
                }
            }
        }
    }

    fn render(
        &self,
        template: &Template,
        fill: impl FnMut(&Placeholder) -> TokenStream,
    ) -> TokenStream {
        let private = &self.private;
        let key = chain(&self.private, template, fill);
        if self.is_eviction() {
            code!(#private::into_keys(#key))
        } else {
            key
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

    fn is_eviction(&self) -> bool {
        self.options.attribute == Attribute::Evict
    }

    /// A closure from the returned value to what `key` gives. The body consumes the arguments, so a
    /// template renders its other placeholders now:
    ///
    /// ```text
    /// let part0 = KeyWriter::new(…).display(&org);
    /// move |result| KeyWriter::new(…).literal(…).append(&part0).literal(…).display(&result.id).finish()
    /// ```
    pub(super) fn key_from(&self, result: &Ident, key: &Key) -> TokenStream {
        let private = &self.private;
        let mut early = Vec::new();
        let late = match key {
            Key::Expr(_) => self.key(key),
            Key::Template(template) => self.render(template, |placeholder| {
                let step = self.write(placeholder);
                if same_name(&placeholder.place.variable, result) {
                    return step;
                }
                let part = format_ident!("__part{}", early.len(), span = Span::mixed_site());
                early.push(code!(let #part = #private::KeyWriter::new("") #step;));
                code!(.append(&#part))
            }),
        };
        code!({ #(#early)* move |#result| #late })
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
