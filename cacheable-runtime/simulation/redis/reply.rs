use std::io::Write;

use bytes::Bytes;

pub(super) enum Reply {
    Nil,
    Number(i64),
    Text(Bytes),
    Status(String),
    Error(String),
    List(Vec<Reply>),
}

impl Reply {
    pub(super) fn ok() -> Self {
        Self::Status("OK".into())
    }

    pub(super) fn text(text: impl AsRef<[u8]>) -> Self {
        Self::Text(Bytes::copy_from_slice(text.as_ref()))
    }

    pub(super) fn to_bytes(&self) -> Bytes {
        let mut bytes = Vec::new();
        self.write(&mut bytes).unwrap();
        bytes.into()
    }

    fn write(&self, bytes: &mut Vec<u8>) -> std::io::Result<()> {
        match self {
            Self::Nil => write!(bytes, "$-1\r\n"),
            Self::Number(number) => write!(bytes, ":{number}\r\n"),
            Self::Status(status) => write!(bytes, "+{status}\r\n"),
            Self::Error(error) => write!(bytes, "-{error}\r\n"),
            Self::Text(text) => {
                write!(bytes, "${}\r\n", text.len())?;
                bytes.extend_from_slice(text);
                write!(bytes, "\r\n")
            }
            Self::List(items) => {
                write!(bytes, "*{}\r\n", items.len())?;
                items.iter().try_for_each(|item| item.write(bytes))
            }
        }
    }
}
