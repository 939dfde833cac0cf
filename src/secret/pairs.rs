//! The names and values within one text: a connection string, a query, a list of headers or JSON.

const QUOTES: [char; 2] = ['"', '\''];

/// What comes before the credential in an `Authorization` header.
const SCHEMES: [&str; 4] = ["Bearer", "Basic", "Token", "ApiKey"];

/// No credential is longer than this many bytes. The limit keeps the work linear in the length of the text.
const LONGEST_VALUE: usize = 16 << 10;

/// Each `name=value`, `name: value` and `"name":"value"`.
pub fn within(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.match_indices(['=', ':']).filter_map(|(at, mark)| pair_around(text, at, mark))
}

/// `mark` is the `=` or `:` at this offset.
fn pair_around<'a>(text: &'a str, at: usize, mark: &str) -> Option<(&'a str, &'a str)> {
    let after = &text[at + 1..];
    let after = &after[..after.floor_char_boundary(LONGEST_VALUE)];
    let value = value_at(after.trim_start_matches([' ', '\\']));
    // A colon also comes before a port, and before JSON's numbers, lists and objects.
    let is_text = after.starts_with([' ', '"', '\'', '\\'])
        && !value.starts_with(['[', '{'])
        && value.parse::<f64>().is_err();
    if mark == ":" && !is_text {
        return None;
    }
    Some((name_before(&text[..at]), value))
}

fn name_before(text: &str) -> &str {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    let text = text.trim_end_matches(['"', '\'', '\\']);
    &text[text.trim_end_matches(is_in_name).len()..]
}

fn value_at(text: &str) -> &str {
    if let Some(quote) = text.chars().next().filter(|first| QUOTES.contains(first)) {
        let quoted = text[1..].split(quote).next().unwrap_or_default();
        return without_scheme(quoted).trim_end_matches('\\');
    }
    let ends_value = |letter: char| letter.is_whitespace() || ",;&}\"'".contains(letter);
    without_scheme(text).split(ends_value).next().unwrap_or_default()
}

fn without_scheme(value: &str) -> &str {
    for space in [" ", "%20"] {
        if let Some((word, credential)) = value.split_once(space)
            && SCHEMES.iter().any(|scheme| scheme.eq_ignore_ascii_case(word))
        {
            return credential;
        }
    }
    value
}
