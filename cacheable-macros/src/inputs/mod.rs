//! What a body depends on besides its key, and what is to be done about each such thing.
//!
//! `mentions` lists the places that the body uses, and this sorts them by how they stand to the key.
//! Whether one is data or a handle is mostly for its type to say, which generated code asks. `hints` has
//! what only its spelling can tell, and `generics` the type parameters.

mod generics;
mod hints;
mod macros;
mod mentions;
mod scope;

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{GenericParam, Member, Meta, Type};

pub use self::hints::Hint;
use self::mentions::{Mention, Mentions};
use crate::attribute::Attribute;
use crate::function::{Argument, Function};
use crate::key::{Key, names};
use crate::options::Options;
use crate::place::Place;
use crate::syntax::{bare_type, same_name};

/// An argument, with the places in it that the body uses and the key does not name.
pub struct Input {
    pub argument: Argument,
    /// What its spelling, and the way in which the body uses it, show of it as a whole.
    pub hint: Hint,
    pub places: Vec<Used>,
}

pub struct Used {
    pub place: Place,
    pub hint: Hint,
    pub treatment: Treatment,
    /// The condition under which the body has it, if there is one.
    pub cfg: Option<Meta>,
}

pub enum Treatment {
    /// A handle passes, and so does a handle's field that can be recorded. All else is an error.
    Checked,
    /// The key has `<id.0>`, and the body all of `id`. That is usually a newtype with nothing more in it,
    /// so it passes if it can be recorded.
    CheckedNewtype,
    /// It is recorded if it is a handle's field, and is never an error: a put's arguments are what it
    /// writes, and a `Key` expression is trusted with the arguments that it is given.
    Trusted,
    /// It is a field within this placeholder, which may hide it. It is recorded unless the placeholder is.
    Within(Place),
}

pub struct Inputs<'a> {
    options: &'a Options,
    function: &'a Function,
    /// The places that the key is made from.
    keyed: Vec<Place>,
}

impl<'a> Inputs<'a> {
    pub fn of(options: &'a Options, function: &'a Function) -> Self {
        let keyed = match options.key() {
            Some(Key::Template(template)) => template.places().cloned().collect(),
            Some(Key::Expr(expr)) => {
                let mentions = Mentions::in_expr(&function.arguments(), expr).into_iter();
                mentions.map(|mention| mention.place).collect()
            }
            None => Vec::new(),
        };
        Self {
            options,
            function,
            keyed,
        }
    }

    pub fn arguments(&self) -> Vec<Input> {
        let arguments = self.function.arguments();
        let mentions = Mentions::in_block(&arguments, &self.function.body);
        let input = |argument: Argument| {
            let whole = Place::whole(&argument.name);
            let own = Vec::from_iter(
                mentions
                    .iter()
                    .filter(|mention| whole.contains(&mention.place)),
            );
            let used = own
                .iter()
                .filter_map(|mention| self.used(&argument, mention));
            let places = Vec::from_iter(used);
            let is_awaited = own
                .iter()
                .any(|mention| mention.place.is_whole() && mention.is_awaited);
            (!places.is_empty()).then(|| Input {
                hint: Hint::of_argument(&argument, self.function.generics(), is_awaited),
                argument,
                places,
            })
        };
        let asked = arguments
            .iter()
            .filter(|argument| !self.is_exempt(argument));
        asked.cloned().filter_map(input).collect()
    }

    /// Each field that the body uses, and whose name or use is that of a handle, whatever the key and `skip` say, and the condition under which it does.
    pub fn handles_in_body(function: &Function) -> Vec<(Argument, Place, Option<Meta>)> {
        let arguments = function.arguments();
        let mentions = Mentions::in_block(&arguments, &function.body).into_iter();
        let with_owner = |mention: Mention| {
            let is_owner =
                |argument: &&Argument| same_name(&argument.name, &mention.place.variable);
            let cfg = mention.cfg();
            Some((arguments.iter().find(is_owner)?.clone(), mention.place, cfg))
        };
        mentions
            .filter(|mention| {
                !mention.place.is_whole()
                    && hints::may_be_a_transaction(&mention.place, mention.is_awaited)
            })
            .filter_map(with_owner)
            .collect()
    }

    /// The type and const parameters that an entry records.
    pub fn generics(&self) -> Vec<&'a GenericParam> {
        let arguments = self.function.arguments();
        let (settled, open): (Vec<_>, Vec<_>) = arguments.into_iter().partition(|argument| {
            let whole = Place::whole(&argument.name);
            self.is_exempt(argument)
                || self.is_skipped(&whole)
                || self.keyed.iter().any(|keyed| whole.contains(keyed))
        });
        let mut recorded = generics::that_matter(self.function, &settled, &open);
        recorded.retain(|(name, _)| !self.is_skipped(&Place::whole(name)));
        recorded
            .into_iter()
            .map(|(_, parameter)| parameter)
            .collect()
    }

    /// Whether the user has accounted for `place`, or for something that contains it.
    pub fn is_skipped(&self, place: &Place) -> bool {
        self.options
            .skip
            .iter()
            .any(|skipped| skipped.contains(place))
    }

    /// Whether a part of `place` is skipped, so that a hash of all of it would say too much.
    pub fn is_partly_skipped(&self, place: &Place) -> bool {
        self.options
            .skip
            .iter()
            .any(|skipped| place.contains(skipped))
    }

    fn used(&self, argument: &Argument, mention: &Mention) -> Option<Used> {
        let place = &mention.place;
        if self.is_skipped(place) || self.keyed.contains(place) {
            return None;
        }
        let around = self.keyed.iter().find(|keyed| keyed.contains(place));
        let newtype = place.clone().field(&Member::from(0));
        let treatment = match (around, self.options.key()) {
            (Some(placeholder), Some(Key::Template(_))) => Treatment::Within(placeholder.clone()),
            (Some(_), _) => Treatment::Trusted,
            _ if self.options.attribute == Attribute::Put => Treatment::Trusted,
            _ if self.keyed.contains(&newtype) => Treatment::CheckedNewtype,
            _ => Treatment::Checked,
        };
        let hint = match place.is_whole() {
            true => Hint::of_argument(argument, self.function.generics(), mention.is_awaited),
            false => Hint::of_field(place, mention.is_awaited),
        };
        Some(Used {
            place: place.clone(),
            hint,
            treatment,
            cfg: mention.cfg(),
        })
    }

    fn is_exempt(&self, argument: &Argument) -> bool {
        let Argument { name, ty, .. } = argument;
        let batch = self.options.batch.as_ref();
        name.unraw().to_string().starts_with('_')
            || batch.is_some_and(|batch| same_name(&batch.ids, name))
            || matches!(ty.as_ref().map(bare_type), Some(Type::FnPtr(_)))
            || self.is_refresh_switch(argument)
    }

    /// Whether it is a `bool` that `refresh` uses. It must stay out of the key, or a refresh would fill another entry.
    fn is_refresh_switch(&self, Argument { name, ty, .. }: &Argument) -> bool {
        let used = names(self.options.refresh.to_token_stream());
        used.iter().any(|used| same_name(used, name))
            && names(ty.to_token_stream())
                .iter()
                .any(|word| word == "bool")
    }
}
