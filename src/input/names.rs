//! What the words in a field's name say of the fields that no mapping takes.

/// A name with one of these words is that of an answer, a solution or a label.
const ANSWER_WORDS: &str = "answer solution response output completion label target truth \
    groundtruth explanation rationale reasoning cot chosen rejected rubric prediction generation \
    generated reply expected correct thought thinking assistant gold ideal test classes score \
    continuation proof canary";

/// These mean an answer only as a name's last word: `reference_text` may be what is asked about.
const ANSWER_ENDINGS: &str = "reference exp";

/// A name that ends in one of these is that of something to send, as `gold_passage` is.
const PROMPT_ENDINGS: &str = "prompt question problem instruction query input context passage document \
    article hint choice option history message premise hypothesis background evidence prefix suffix";

/// A name that ends in one of these is no answer's: `output_format` may tell how to answer.
const OPEN_ENDINGS: &str = "format template schema example constraint requirement guideline style \
    audience doc chunk paragraph page ctx";

/// A name that ends in one of these is that of something made from the prompt, however large.
const DERIVED_ENDINGS: &str = "id mask embedding vector hash logprob logit offset moderation";

/// Within a context only these are taken for answers: its `credit_score` is what is asked about.
const ANSWERS_IN_CONTEXT: [&str; 13] = [
    "answer",
    "answers",
    "answerkey",
    "correctanswer",
    "finalanswer",
    "goldanswer",
    "groundtruth",
    "hasanswer",
    "isgold",
    "label",
    "labels",
    "solution",
    "solutions",
];

const MEDIA_WORDS: &str = "image img picture audio video wav";
const MEDIA_ENDINGS: &str = "url path file base bytes data";

/// A field's name as its words, without numbers: `goldAnswer_2` is `gold` and `answer`.
pub struct Name {
    words: Vec<String>,
}

/// Whether the word, or its singular, is in a list that is parted by spaces.
fn is_among(word: &str, list: &str) -> bool {
    let singular = word.strip_suffix('s');
    list.split_whitespace().any(|listed| listed == word || Some(listed) == singular)
}

impl Name {
    pub fn new(name: &str) -> Self {
        let mut spaced = String::new();
        let mut after_lowercase = false;
        for letter in name.chars() {
            if !letter.is_alphabetic() || (letter.is_uppercase() && after_lowercase) {
                spaced.push(' ');
            }
            if letter.is_alphabetic() {
                spaced.extend(letter.to_lowercase());
            }
            after_lowercase = letter.is_lowercase();
        }
        Self { words: spaced.split_whitespace().map(str::to_owned).collect() }
    }

    /// `list` has words with spaces between them.
    pub fn has(&self, list: &str) -> bool {
        self.words.iter().any(|word| is_among(word, list))
    }

    pub fn ends_in(&self, list: &str) -> bool {
        self.words.last().is_some_and(|word| is_among(word, list))
    }

    pub fn means_prompt(&self) -> bool {
        let is_bare = self.words.len() == 1 && self.has("text content");
        is_bare || (self.ends_in(PROMPT_ENDINGS) && !self.means_answer())
    }

    /// Whether it follows the question in a prompt.
    pub fn goes_last(&self) -> bool {
        self.ends_in("suffix choice option hint")
    }

    pub fn means_derived(&self) -> bool {
        self.ends_in(DERIVED_ENDINGS)
    }

    pub fn means_answer(&self) -> bool {
        // In these the last word only says what form the answer has.
        if self.ends_in("choice option message") && self.has("correct chosen gold assistant") {
            return true;
        }
        if self.ends_in(PROMPT_ENDINGS) || self.ends_in(OPEN_ENDINGS) {
            return false;
        }
        self.has(ANSWER_WORDS) || self.ends_in(ANSWER_ENDINGS)
    }

    /// The answer beside a longer text, but what is asked about beside a short question.
    pub fn means_summary(&self) -> bool {
        self.ends_in("summary summaries highlight abstract")
    }

    pub fn means_media(&self) -> bool {
        self.ends_in(MEDIA_WORDS) || (self.has(MEDIA_WORDS) && self.ends_in(MEDIA_ENDINGS))
    }

    /// Whether a context's member is the answer, or points at it as `is_supporting` does.
    pub fn gives_answer_away(&self) -> bool {
        let is_flag = self.words.len() > 1 && ["is", "has"].contains(&self.words[0].as_str());
        is_flag || ANSWERS_IN_CONTEXT.contains(&self.words.concat().as_str())
    }
}
