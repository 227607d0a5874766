//! The variables at one point of a body, and which of them are other names for a place in an argument.

use syn::ext::IdentExt;
use syn::{Expr, Ident, Member, Pat, Path, UnOp};

use crate::function::{Argument, each_binding};
use crate::place::Place;
use crate::syntax::{bare_expr, last_segment, referent, same_name};

pub(super) struct Scope {
    /// The innermost last.
    variables: Vec<(Ident, Option<Place>)>,
    /// `Self`, and the arguments' types. A pattern of one of these names is taken for a struct's.
    type_names: Vec<String>,
}

/// Whether a pattern matches whatever the value is, as that of a plain `let` must.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Matches {
    Always,
    Sometimes,
}

impl Scope {
    pub(super) fn of(arguments: &[Argument]) -> Self {
        let variable = |Argument { name, .. }: &Argument| (name.clone(), Some(Place::whole(name)));
        let types = arguments
            .iter()
            .filter_map(|argument| last_segment(referent(argument.ty.as_ref()?)));
        Self {
            variables: arguments.iter().map(variable).collect(),
            type_names: types
                .map(|last| last.ident.to_string())
                .chain(["Self".to_owned()])
                .collect(),
        }
    }

    pub(super) fn depth(&self) -> usize {
        self.variables.len()
    }

    pub(super) fn leave_to(&mut self, depth: usize) {
        self.variables.truncate(depth);
    }

    /// The place in an argument that `written` stands for, located where it is written.
    pub(super) fn resolve(&self, written: &Place) -> Option<Place> {
        let mut variables = self.variables.iter().rev();
        let (_, meant) = variables.find(|(name, _)| same_name(name, &written.variable))?;
        let mut place = written.fields.iter().fold(meant.clone()?, Place::field);
        let span = place.variable.span().located_at(written.variable.span());
        place.variable.set_span(span);
        Some(place)
    }

    /// The same for `x`, `&x`, `*x` and `x.clone()`, all of which have the fields of `x`.
    pub(super) fn source(&self, value: &Expr) -> Option<Place> {
        match bare_expr(value) {
            Expr::Reference(reference) => self.source(&reference.expr),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => self.source(&unary.expr),
            Expr::MethodCall(call) if call.method == "clone" => self.source(&call.receiver),
            other => self.resolve(&Place::of(other)?),
        }
    }

    /// Adds variables that are no place in an argument.
    pub(super) fn shadow(&mut self, pattern: &Pat) {
        each_binding(&mut pattern.clone(), |binding| {
            self.variables.push((binding.ident.clone(), None))
        });
    }

    /// Makes each variable of `pattern` a name for its part of `place`. Returns the parts that the
    /// pattern itself looks at, or that it takes apart in a way which no path of fields can follow.
    pub(super) fn destructure(
        &mut self,
        pattern: &Pat,
        place: Place,
        matches: Matches,
    ) -> Vec<Place> {
        let parts: Vec<(Member, &Pat)> = match pattern {
            Pat::Ident(alias) if alias.subpat.is_none() && !is_capitalised(&alias.ident) => {
                self.variables.push((alias.ident.clone(), Some(place)));
                return Vec::new();
            }
            Pat::Guard(inner) => return self.destructure(&inner.pat, place, matches),
            Pat::Paren(inner) => return self.destructure(&inner.pat, place, matches),
            Pat::Reference(inner) => return self.destructure(&inner.pat, place, matches),
            Pat::Type(inner) => return self.destructure(&inner.pat, place, matches),
            Pat::Struct(named) if self.is_struct(&named.path, matches) => named
                .fields
                .iter()
                .map(|field| (field.member.clone(), &*field.pat))
                .collect(),
            Pat::TupleStruct(tuple)
                if self.is_struct(&tuple.path, matches) && has_positions(&tuple.elems) =>
            {
                (0_usize..).map(Member::from).zip(&tuple.elems).collect()
            }
            Pat::Tuple(tuple) if has_positions(&tuple.elems) => {
                (0_usize..).map(Member::from).zip(&tuple.elems).collect()
            }
            _ => {
                self.shadow(pattern);
                return vec![place];
            }
        };
        let destructure =
            |(field, part)| self.destructure(part, place.clone().field(&field), matches);
        let wanted = parts
            .into_iter()
            .filter(|(_, part)| !matches!(part, Pat::Wild(_)));
        wanted.flat_map(destructure).collect()
    }

    /// The fields of an enum's variant cannot be named with a dot.
    fn is_struct(&self, path: &Path, matches: Matches) -> bool {
        let mut names = path.segments.iter().rev().map(|segment| &segment.ident);
        let is_known = names
            .next()
            .is_some_and(|name| self.type_names.contains(&name.to_string()));
        (is_known || matches == Matches::Always) && !names.next().is_some_and(is_capitalised)
    }
}

/// After a `..`, nothing tells which position a part has.
pub(super) fn has_positions<'p>(parts: impl IntoIterator<Item = &'p Pat>) -> bool {
    !parts.into_iter().any(|part| matches!(part, Pat::Rest(_)))
}

fn is_capitalised(name: &Ident) -> bool {
    name.unraw().to_string().starts_with(char::is_uppercase)
}
