//! Code that fails to compile if the key leaves out data which the body uses.
//!
//! It asks each place for its nature, and requires a trait of that nature and its owner's together. The
//! trait is declared on the spot, so that its error can name the place.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::Type;

use super::expansion::Expansion;
use crate::function::Argument;
use crate::inputs::{Hint, Input, Treatment, Used};
use crate::key::Key;
use crate::place::Place;
use crate::syntax::{bare_type, has_impl_trait, referent, same_name};
use crate::template::Template;

impl Expansion<'_> {
    /// Also declares `__owner`, the nature of the argument as a whole.
    pub(super) fn check_left_out(&self, input: &Input) -> TokenStream {
        let private = &self.private;
        let owner = (input.argument.name != "self").then(|| self.owner(input));
        let is_checked = |used: &&Used| {
            matches!(
                used.treatment,
                Treatment::Checked | Treatment::CheckedNewtype
            )
        };
        let checked = || input.places.iter().filter(is_checked);
        let is_checked_whole = checked().any(|used| used.place.is_whole());
        let checks = checked().map(|used| {
            let nature = match owner {
                Some(_) if used.place.is_whole() => code!(__owner),
                _ => self.nature_of(&used.place, used.hint),
            };
            let owner = match used.treatment {
                _ if owner.is_none() => code!(#private::Receiver),
                Treatment::CheckedNewtype => code!(#private::Handle),
                _ if used.place.is_whole() => code!(#private::Data),
                // If the argument is data, it gets an error of its own, and its fields need no more.
                _ if is_checked_whole => code!(#private::Handle),
                _ => code!(__owner),
            };
            self.require(&input.argument, used, code!(#owner, #nature))
        });
        code!(#owner #(#checks)*)
    }

    /// An argument with no derives is a handle if one of its fields is.
    fn owner(
        &self,
        Input {
            argument,
            hint,
            places,
        }: &Input,
    ) -> TokenStream {
        let private = &self.private;
        // The declared type is asked if it can be: an argument that is borrowed is held twice in the future.
        let declared = argument
            .ty
            .as_ref()
            .filter(|ty| !argument.is_destructured && !has_impl_trait(ty));
        let nature = match declared.map(referent) {
            Some(ty) => self.nature(code!(#private::Probe::<#ty>::new()), *hint),
            None => self.nature_of(&Place::whole(&argument.name), *hint),
        };
        let fields = places
            .iter()
            .filter(|used| !used.place.is_whole())
            .map(|used| {
                let cfg = used.cfg.iter();
                let field = self.nature_of(&used.place, used.hint);
                code!(#(#[#cfg])* let __owner = __owner.or(#field);)
            });
        // The key's fields are asked too. After a typo such as `<query.pgae>`, `__owner` then has no type,
        // and the compiler adds no second error to say that `query.page` is left out.
        let template = self.options.key().and_then(Key::template);
        let keyed = template.into_iter().flat_map(Template::places);
        let keyed = keyed
            .filter(|place| !place.is_whole() && same_name(&place.variable, &argument.name))
            .map(|place| {
                let value = self.borrow_placeholder(place);
                self.nature(code!(#private::Probe::of(#value)), Hint::None)
            });
        code!(let __owner = #nature #(.or(#keyed))*; #(#fields)*)
    }

    fn nature_of(&self, place: &Place, hint: Hint) -> TokenStream {
        let private = &self.private;
        self.nature(code!(#private::Probe::of(&#place)), hint)
    }

    fn nature(&self, probe: TokenStream, hint: Hint) -> TokenStream {
        let private = &self.private;
        match hint {
            Hint::None => code!((&&&&&&&&#probe).nature()),
            Hint::Handle => code!((&&&&&&&&#probe).nature().or(#private::Handle)),
            Hint::Data => code!(#private::Data),
        }
    }

    fn require(
        &self,
        argument: &Argument,
        Used { place, cfg, .. }: &Used,
        natures: TokenStream,
    ) -> TokenStream {
        let private = &self.private;
        let message = format!("the body uses `{place}`, which is not in the key");
        let is_mutable = matches!(argument.ty.as_ref().map(bare_type), Some(Type::Reference(ty)) if ty.mutability.is_some());
        let [label, fix] = match is_mutable && argument.name != "self" {
            true => [
                "a hit would neither read it nor write to it".to_owned(),
                format!(
                    "return what the body writes to it, or put `<{place}:hash>` in the key if it only reads it"
                ),
            ],
            false => [
                "callers who differ only in this would share an entry".to_owned(),
                format!(
                    "put it in the key: as `<{place}>` if it has `Display`, as `<{place}:hash>` if it has `Serialize`, or by its fields"
                ),
            ],
        };
        let skip = format!(
            "or add `skip({place})`, if it is only a way to reach the data, or the value does not depend on it"
        );
        let (start, end) = match place.is_whole() {
            true => (argument.name.span(), argument.name.span()),
            false => (place.variable.span(), place.end()),
        };
        // The compiler underlines an expression from its first token to its last.
        let generated = |span: Span| span.resolved_at(Span::mixed_site());
        let first = quote_spanned!(generated(start)=> __natures);
        let last = quote_spanned!(generated(end)=> .0);
        let cfg = cfg.iter();
        code!(#(#[#cfg])* {
            let __natures = ((#natures),);
            {
                #[diagnostic::on_unimplemented(message = #message, label = #label, note = #fix, note = #skip)]
                trait InTheKey {}
                #[diagnostic::do_not_recommend]
                impl<Natures: #private::MayBeLeftOut> InTheKey for Natures {}
                fn require(_: impl InTheKey) {}
                require(#first #last);
            }
        })
    }
}
