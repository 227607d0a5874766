//! The variables that a function's parameters bind.

use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Ident, Pat, PatIdent, Receiver, ReceiverKind, Type, parse_quote};

use crate::syntax::{bare_type, first_type_argument, last_segment};

/// One variable: `Path((org, id)): Path<(u32, u64)>` has two.
#[derive(Clone)]
pub struct Argument {
    /// The signature's own token. No other would resolve when `macro_rules!` wrote the function.
    pub name: Ident,
    /// Known where the pattern spells out which part of the parameter's type this is.
    pub ty: Option<Type>,
    /// Whether it is only a part of its parameter, so that `ty` is a guess.
    pub is_destructured: bool,
    /// The parameter's `#[cfg]`s, which code that mentions it has to repeat.
    pub cfgs: Vec<Attribute>,
}

impl Argument {
    pub fn receiver(receiver: &Receiver) -> Self {
        let ty = match &receiver.kind {
            ReceiverKind::Reference(and, lifetime, _) => Some(parse_quote!(#and #lifetime Self)),
            ReceiverKind::Typed(_, ty) => Some((**ty).clone()),
            _ => None,
        };
        Self {
            name: receiver.self_token.into(),
            ty,
            is_destructured: false,
            cfgs: cfgs(&receiver.attrs),
        }
    }

    pub fn bound_by(pattern: &Pat, ty: &Type, attributes: &[Attribute]) -> Vec<Self> {
        let bindings = bindings(pattern, Some(ty)).into_iter();
        bindings
            .map(|(name, ty)| Self {
                name,
                ty: ty.cloned(),
                is_destructured: !matches!(pattern, Pat::Ident(_)),
                cfgs: cfgs(attributes),
            })
            .collect()
    }
}

fn cfgs(attributes: &[Attribute]) -> Vec<Attribute> {
    let attributes = attributes.iter();
    attributes
        .filter(|attribute| attribute.path().is_ident("cfg"))
        .cloned()
        .collect()
}

fn bindings<'a>(pattern: &Pat, ty: Option<&'a Type>) -> Vec<(Ident, Option<&'a Type>)> {
    match (pattern, ty.map(bare_type)) {
        (Pat::Ident(binding), _) if binding.subpat.is_none() => vec![(binding.ident.clone(), ty)],
        (Pat::Reference(pattern), Some(Type::Reference(ty))) => {
            bindings(&pattern.pat, Some(&ty.elem))
        }
        (Pat::Tuple(pattern), Some(Type::Tuple(ty))) if pattern.elems.len() == ty.elems.len() => {
            let pairs = pattern.elems.iter().zip(&ty.elems);
            pairs
                .flat_map(|(pattern, ty)| bindings(pattern, Some(ty)))
                .collect()
        }
        // A wrapper in the manner of axum's extractors: `Path(id): Path<u64>`.
        (Pat::TupleStruct(pattern), Some(ty)) if pattern.elems.len() == 1 => bindings(
            &pattern.elems[0],
            last_segment(ty).and_then(first_type_argument),
        ),
        _ => {
            let mut untyped = Vec::new();
            each_binding(&mut pattern.clone(), |binding| {
                untyped.push((binding.ident.clone(), None))
            });
            untyped
        }
    }
}

pub fn each_binding(pattern: &mut Pat, visit: impl FnMut(&mut PatIdent)) {
    struct Bindings<F>(F);

    impl<F: FnMut(&mut PatIdent)> VisitMut for Bindings<F> {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            self.0(binding);
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    Bindings(visit).visit_pat_mut(pattern);
}
