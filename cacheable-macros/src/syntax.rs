//! Questions about syntax that several stages ask.

use std::fmt::Display;

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit_mut::VisitMut;
use syn::{
    Error, Expr, GenericArgument, Ident, Lit, PathArguments, PathSegment, Result, Type,
    TypeImplTrait, UnOp,
};

/// Fails with an error that underlines all of `tokens`.
pub fn refuse<T>(tokens: impl ToTokens, message: impl Display) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}

/// Whether two identifiers read the same, counting `r#type` as `type`.
pub fn same_name(a: &Ident, b: &Ident) -> bool {
    a.unraw() == b.unraw()
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<T: AsRef<str>>(word: &str, candidates: impl Iterator<Item = T>) -> Option<T> {
    let word = word.to_lowercase();
    let tolerance = (word.chars().count() / 3).max(1);
    candidates
        .map(|candidate| (strsim::osa_distance(&word, candidate.as_ref()), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// Lists names for a message: "`a`, `b`, `c`".
pub fn listed(names: impl Iterator<Item = impl Display>) -> String {
    let names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    names.join(", ")
}

/// Looks through the invisible group that `macro_rules!` puts around an `$x:expr`.
pub fn bare_expr(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => bare_expr(&group.expr),
        _ => expr,
    }
}

/// Looks through parentheses and the invisible group around an `$x:ty`.
pub fn bare_type(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare_type(&group.elem),
        Type::Paren(paren) => bare_type(&paren.elem),
        _ => ty,
    }
}

/// The `T` of `&T` and `&mut &T`.
pub fn referent(ty: &Type) -> &Type {
    match bare_type(ty) {
        Type::Reference(reference) => referent(&reference.elem),
        other => other,
    }
}

pub fn literal(expr: &Expr) -> Option<&Lit> {
    match bare_expr(expr) {
        Expr::Lit(expr) => Some(&expr.lit),
        _ => None,
    }
}

/// The `Vec<T>` of `std::vec::Vec<T>`.
pub fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match bare_type(ty) {
        Type::Path(ty) => ty.path.segments.last(),
        _ => None,
    }
}

/// The `T` of `Vec<T>`, `Cow<'a, T>` or `Future<Output = T>`.
pub fn first_type_argument(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else {
        return None;
    };
    arguments.args.iter().find_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        GenericArgument::AssocType(assoc) => Some(&assoc.ty),
        _ => None,
    })
}

pub fn has_impl_trait(ty: &Type) -> bool {
    struct Finder(bool);

    impl VisitMut for Finder {
        fn visit_type_impl_trait_mut(&mut self, _: &mut TypeImplTrait) {
            self.0 = true;
        }
    }

    let mut finder = Finder(false);
    finder.visit_type_mut(&mut ty.clone());
    finder.0
}

/// Whether an expression names a variable or a part of one, so that using its value would move it.
pub fn is_place(expr: &Expr) -> bool {
    match bare_expr(expr) {
        Expr::Paren(paren) => is_place(&paren.expr),
        Expr::Unary(unary) => matches!(unary.op, UnOp::Deref(_)),
        other => matches!(other, Expr::Path(_) | Expr::Field(_) | Expr::Index(_)),
    }
}
