//! Sample values that several topics share.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub id: u64,
    pub name: String,
    pub email: Option<String>,
}

impl User {
    pub fn ada() -> Self {
        Self {
            id: 42,
            name: "Ada".into(),
            email: Some("ada@example.com".into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    children: Vec<Tree>,
}

impl Tree {
    pub fn of_depth(depth: usize) -> Self {
        let leaf = Self {
            children: Vec::new(),
        };
        (1..depth).fold(leaf, |child, _| Self {
            children: vec![child],
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub number: u32,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flattened {
    #[serde(flatten)]
    pub page: Page,
    #[serde(flatten)]
    pub rest: BTreeMap<String, String>,
}

impl Flattened {
    pub fn sample() -> Self {
        Self {
            page: Page {
                number: 2,
                size: 50,
            },
            rest: [("sort".into(), "name".into())].into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Internal {
    Ping,
    Move { x: i32, to: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "body")]
pub enum Adjacent {
    Ping,
    Say(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Untagged {
    Number(u64),
    Text(String),
    User(User),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sparse {
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    labels: Vec<String>,
    id: u32,
}

impl Sparse {
    pub fn empty() -> Self {
        Self {
            note: None,
            labels: Vec::new(),
            id: 0,
        }
    }

    pub fn full() -> Self {
        Self {
            note: Some("note".into()),
            labels: vec!["label".into()],
            id: 1,
        }
    }
}
