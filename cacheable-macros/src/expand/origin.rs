//! Code that records, in a policy, what the value depends on besides its key.
//!
//! ```text
//! let mut origin = Origin::of(/* which function this is */);
//! origin.field(&Question::of_value("field .tenant", "self.tenant"), &self.tenant, /* its `Hash`, if any */);
//! with_origin(origin, policy)
//! ```
//!
//! The wording of each question is a stored format.

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::{GenericParam, Ident};

use super::expansion::Expansion;
use crate::attribute::Attribute;
use crate::inputs::{Input, Inputs, Treatment, Used};
use crate::key::Key;
use crate::options::Batch;
use crate::place::Place;
use crate::syntax::same_name;

impl Expansion<'_> {
    /// Adds all that is the same for each id of a batch.
    pub(super) fn with_origin(&self, policy: TokenStream) -> TokenStream {
        let private = &self.private;
        let inputs = Inputs::of(self.options, self.function);
        let of_function = self.origin_of_function(&inputs);
        let generics = inputs.generics().into_iter();
        let generics = generics.map(|parameter| self.record_parameter(parameter));
        let batch = self.options.batch.as_ref();
        let placeholders = self.record_placeholders(&inputs, |variable| {
            let is_id = batch.is_some_and(|batch| same_name(&batch.id, variable));
            self.function.argument(variable).is_some() && !is_id
        });
        let mut wordings = Vec::new();
        let arguments = inputs.arguments().into_iter();
        let arguments = arguments.map(|input| self.record_argument(&inputs, &input, &mut wordings));
        code!(#private::with_origin(
            {
                use #private::probes::*;
                let mut __origin = #of_function;
                #(#generics)* #placeholders #(#arguments)*
                __origin
            },
            #policy,
        ))
    }

    pub(super) fn with_origin_of_id(&self, batch: &Batch, policy: TokenStream) -> TokenStream {
        let Some(template) = self.options.key().and_then(Key::template) else {
            return policy;
        };
        let private = &self.private;
        let inputs = Inputs::of(self.options, self.function);
        let placeholders =
            self.record_placeholders(&inputs, |variable| same_name(&batch.id, variable));
        // The body sees all of each id, also if the key has only a field of it.
        let id = Place::whole(&batch.id);
        let is_covered = template.places().any(|keyed| *keyed == id)
            || inputs.is_skipped(&Place::whole(&batch.ids));
        let rest = (!is_covered).then(|| self.record_value(&id, "whole", None));
        code!({
            use #private::probes::*;
            let mut __policy = #policy;
            let __origin = #private::origin(&mut __policy);
            #placeholders #rest
            __policy
        })
    }

    fn origin_of_function(&self, inputs: &Inputs) -> TokenStream {
        let Self {
            options, private, ..
        } = self;
        let is_reader = options.attribute == Attribute::Cacheable
            && options.batch.is_none()
            && options.key().and_then(Key::template).is_some();
        let has_self_type =
            !inputs.is_skipped(&Place::whole(&Ident::new("Self", Span::call_site())));
        code!({
            static FUNCTION: #private::Function = #private::Function::new();
            fn item() {}
            #private::Origin::of(FUNCTION.called(item, || {}), #is_reader, #has_self_type)
        })
    }

    fn record_parameter(&self, parameter: &GenericParam) -> TokenStream {
        let question = |name: &Ident| {
            let name = name.unraw().to_string();
            self.question(code!(of_type), &format!("parameter {name}"), &name)
        };
        match parameter {
            GenericParam::Type(ty) => {
                let name = &ty.ident;
                let question = question(&ty.ident);
                code!(__origin.type_parameter::<#name>(#question);)
            }
            GenericParam::Const(constant) => {
                let name = &constant.ident;
                let question = question(&constant.ident);
                let digester = self.digester(code!(&#name), code!(field_digester));
                code!(__origin.field(#question, &#name, #digester);)
            }
            _ => TokenStream::new(),
        }
    }

    fn record_placeholders(
        &self,
        inputs: &Inputs,
        is_wanted: impl Fn(&Ident) -> bool,
    ) -> TokenStream {
        let template = self.options.key().and_then(Key::template);
        let places = template
            .into_iter()
            .flat_map(|template| template.places().enumerate());
        places
            .filter(|(_, place)| is_wanted(&place.variable) && !inputs.is_partly_skipped(place))
            .map(|(position, place)| {
                let wording = format!("placeholder {position}");
                let question = self.question(code!(of_placeholder), &wording, &place.to_string());
                let value = self.borrow_placeholder(place);
                let digester = self.digester(value.clone(), code!(placeholder_digester));
                code!(__origin.typed(#question, #value, #digester);)
            })
            .collect()
    }

    /// `wordings` are the questions so far, since two arguments can have fields of one name.
    fn record_argument(
        &self,
        inputs: &Inputs,
        input: &Input,
        wordings: &mut Vec<String>,
    ) -> TokenStream {
        let is_self = input.argument.name == "self";
        let mut records = Vec::new();
        for Used {
            place,
            treatment,
            cfg,
            ..
        } in &input.places
        {
            let condition = match treatment {
                _ if inputs.is_partly_skipped(place) => continue,
                Treatment::Within(placeholder) if !inputs.is_partly_skipped(placeholder) => {
                    let digester = self.digester(
                        self.borrow_placeholder(placeholder),
                        code!(placeholder_digester),
                    );
                    Some(code!(#digester.is_none()))
                }
                Treatment::Within(_) | Treatment::CheckedNewtype => None,
                _ if is_self => None,
                _ if place.is_whole() => continue,
                Treatment::Checked | Treatment::Trusted => Some(code!(__owner.is_handle())),
            };
            let mut wording = match place.is_whole() {
                true => "whole".to_owned(),
                false => format!("field {}", place.path()),
            };
            while wordings.contains(&wording) {
                wording.push('+');
            }
            let cfg = cfg.iter();
            let record = self.record_value(place, &wording, condition);
            records.push(code!(#(#[#cfg])* #record));
            wordings.push(wording);
        }
        let cfgs = &input.argument.cfgs;
        let checks = self.check_left_out(input);
        // The body may allow that for a field, and this code is outside it.
        let allow = input
            .places
            .iter()
            .any(|used| !used.place.is_whole())
            .then(|| code!(#[allow(deprecated)]));
        code!(#(#cfgs)* #allow { #checks #(#records)* })
    }

    fn record_value(
        &self,
        place: &Place,
        wording: &str,
        condition: Option<TokenStream>,
    ) -> TokenStream {
        let question = self.question(code!(of_value), wording, &place.to_string());
        let digester = self.digester(code!(&#place), code!(field_digester));
        let record = match place.is_whole() {
            true => code!(__origin.typed(#question, &#place, #digester);),
            false => code!(__origin.field(#question, &#place, #digester);),
        };
        match condition {
            Some(condition) => code!(if #condition { #record }),
            None => record,
        }
    }

    fn question(&self, constructor: TokenStream, wording: &str, name: &str) -> TokenStream {
        let private = &self.private;
        code!({
            static QUESTION: #private::Question = #private::Question::#constructor(#wording, #name);
            &QUESTION
        })
    }

    fn digester(&self, value: TokenStream, probe: TokenStream) -> TokenStream {
        let private = &self.private;
        code!((&&&#private::Probe::of(#value)).#probe())
    }
}
