use std::collections::HashMap;

use halfmq_filter::{Filter, MAX_DEPTH, MAX_FILTER_BYTES};
use proptest::prelude::*;

const PROPERTIES: [(&str, &str); 14] = [
    ("n", "5"),
    ("m", "10"),
    ("neg", "-3"),
    ("big", "3000000000"),
    ("price", "9.5"),
    ("padded", " 7 "),
    ("inf", "inf"),
    ("region", "eu-west"),
    ("paid", "True"),
    ("name", "O'Neil"),
    ("empty", ""),
    ("city", "杭州🚀"),
    ("颜色", "红"),
    ("$_a1", "x"),
];

fn matches(filter: &Filter) -> bool {
    let properties = HashMap::from(PROPERTIES.map(|(name, value)| (name.into(), value.into())));
    filter.matches("TagA", &["k1".into(), "k2".into()], &properties)
}

fn holds(sql: &str) -> bool {
    matches(&Filter::parse(sql, true).unwrap_or_else(|error| panic!("{sql}: {error}")))
}

#[derive(Debug, PartialEq)]
enum Truth {
    True,
    False,
    Unknown,
    /// Rejects the message even under `OR TRUE`.
    Mismatch,
}

#[track_caller]
fn assert_all(expected: Truth, conditions: &[&str]) {
    for sql in conditions {
        let truth = match () {
            () if holds(sql) => Truth::True,
            () if holds(&format!("NOT ({sql})")) => Truth::False,
            () if holds(&format!("({sql}) OR TRUE")) => Truth::Unknown,
            () => Truth::Mismatch,
        };
        assert_eq!(truth, expected, "{sql}");
    }
}

#[test]
fn true_conditions() {
    let conditions = [
        "TRUE",
        "n = 5 AND n = '5' AND n = 5.0 AND n = 5L AND 5 = n AND n <> 6",
        "n > 4 AND n >= 5 AND n < 6 AND n <= 5 AND 4 < n",
        "n < m AND price < m",
        "neg = -3 AND neg < -2.5 AND neg > - 4 AND n = +5 AND n = -(-5)",
        "price > 9. AND price > .5 AND price = 95E-1 AND price < 1e+1",
        "big > 2147483648 AND big > 1.0 AND n < 3000000000",
        "padded = 7.0",
        "n BETWEEN 5 AND 5 AND neg BETWEEN -5 AND -1 AND n NOT BETWEEN 6 AND 9",
        "price BETWEEN n AND m",
        "region IN ('us', 'eu-west') AND region NOT IN ('eu')",
        "region CONTAINS '-' AND region STARTSWITH 'eu' AND region ENDSWITH 'west'",
        "region NOT CONTAINS 'x' AND region NOT STARTSWITH 'west' AND region NOT ENDSWITH 'eu'",
        "gone IS NULL AND n IS NOT NULL AND empty IS NOT NULL AND empty = ''",
        "paid = TRUE AND paid <> FALSE AND region = FALSE",
        "name = 'O''Neil'",
        "city = '杭州🚀' AND city ENDSWITH '🚀'",
        "颜色 = '红'",
        "n > 0.0",
        "$_a1 = 'x'",
        "TAGS = 'TagA' AND KEYS = 'k1 k2' AND tags IS NULL AND N IS NULL",
        "n between 1 aNd 9 and gone is null or false",
        "TRUE OR FALSE AND FALSE",
        "NOT (n = 6) AND NOT NOT (n = 5)",
        "(n) = (5) AND (n = 5) = TRUE AND (gone > 1) IS NULL",
        "n=5AND(m>1)",
        "n /* five */ = -- really\n\t5",
        "gone = 1 OR n = 5",
        "n = 5 OR region > 1",
        "gone = lost",
        "1 <> gone",
    ];
    assert_all(Truth::True, &conditions);
}

#[test]
fn false_conditions() {
    let conditions = [
        "FALSE",
        "n = 6 OR n <> 5 OR n > 5 OR n < 5 OR n >= 6 OR n <= 4",
        "n = '5.0' OR n = m OR region = 'EU-WEST' OR paid = 'true'",
        "n BETWEEN 6 AND 9 OR n NOT BETWEEN 5 AND 5",
        "region IN ('eu') OR region NOT IN ('eu-west') OR KEYS IN ('k1')",
        "region CONTAINS 'x' OR region STARTSWITH 'west' OR region ENDSWITH 'eu'",
        "region NOT CONTAINS '-' OR region NOT STARTSWITH 'eu' OR region NOT ENDSWITH 'west'",
        "gone CONTAINS 'x' OR gone NOT CONTAINS 'x'",
        "gone NOT STARTSWITH 'x' OR gone NOT ENDSWITH 'x'",
        "region CONTAINS '' OR region NOT CONTAINS '' OR region STARTSWITH ''",
        "n IS NULL OR gone IS NOT NULL",
        "paid = FALSE OR n = TRUE OR 1 = TRUE",
        "(TRUE OR FALSE) AND FALSE",
        "gone = 1 AND n = 6",
        "n = 6 AND region > 1",
        "n = gone",
    ];
    assert_all(Truth::False, &conditions);
}

#[test]
fn a_missing_property_is_unknown() {
    let conditions = [
        "gone = 1",
        "gone <> 'x'",
        "gone = FALSE",
        "gone > 1",
        "1 > gone",
        "region > gone",
        "gone BETWEEN 1 AND 2",
        "gone NOT BETWEEN 1 AND 2",
        "gone IN ('x')",
        "gone NOT IN ('x')",
        "NOT (gone = 1)",
        "gone = 1 AND n = 5",
        "n = 6 OR gone = 1",
    ];
    assert_all(Truth::Unknown, &conditions);
}

#[test]
fn text_that_is_not_the_literals_kind_of_number_rejects_the_message() {
    let conditions = [
        "region = 1",
        "region <> 1.5",
        "empty > 1",
        "price > 1",
        "big > 1",
        "padded = 7",
        "inf > 1.0",
        "region < name",
        "region > 1 OR n = 5",
        "gone = 1 AND region > 1",
    ];
    assert_all(Truth::Mismatch, &conditions);
}

#[test]
fn a_message_may_have_no_tag_and_no_keys() {
    let filter = Filter::parse("TAGS IS NULL AND KEYS IS NULL", true).unwrap();
    assert!(filter.matches("", &[], &HashMap::new()));
    assert!(filter.is_sql() && filter.tags().is_none());
}

#[track_caller]
fn assert_refused(text: &str, sql: bool, position: usize, cure: &str) {
    let error = Filter::parse(text, sql).expect_err(text);
    assert_eq!(error.position, position, "{text}: {error}");
    assert!(error.what.contains(cure), "{text}: {error}");
}

#[test]
fn bad_sql_is_refused_with_its_position_and_cure() {
    for (sql, position, cure) in [
        ("", 1, "add a condition"),
        ("*", 1, "write TRUE"),
        ("n >", 4, "ends too soon"),
        ("n = 5 AND", 10, "ends too soon"),
        ("n = = 5", 5, "a number"),
        ("n == 5", 3, "write `=`"),
        ("n != 5", 3, "`<>`"),
        ("n = 5 && m = 1", 7, "AND or OR"),
        ("n = 5 m = 1", 7, "AND or OR"),
        ("n = 4 + 1", 7, "arithmetic"),
        ("n = \"x\"", 5, "single quotes"),
        ("n = 'x''", 5, "close it"),
        ("n = 5 /* x", 7, "`*/`"),
        ("(n = 5", 7, "add `)`"),
        ("n = 5)", 6, "remove it"),
        ("a.b = 1", 2, "in names"),
        ("n = \u{1b}", 5, "'\\u{1b}'"),
        ("city = '杭州🚀' AND ?", 18, "'?'"),
        ("paid", 1, "paid = TRUE"),
        ("n = 5 OR 'x'", 10, "compare it"),
        ("TRUE = paid", 1, "property first"),
        ("NOT n = 5", 1, "NOT (a = 1)"),
        ("n NOT = 5", 3, "BETWEEN, IN"),
        ("n = NULL", 5, "IS NULL"),
        ("n IS 5", 6, "IS NULL"),
        ("n > '4'", 5, "without quotes"),
        ("n > TRUE", 5, "only numbers"),
        ("-n < 0", 1, "sign"),
        ("n = 007", 5, "drop the 0"),
        ("n = 9223372036854775808", 5, "64 bits"),
        ("n = 1e999", 5, "too large"),
        ("n BETWEEN 9 AND 1", 11, "smaller number first"),
        ("n BETWEEN 1 OR 9", 13, "needs AND"),
        ("n IN 'a'", 6, "a list"),
        ("n IN ()", 7, "single quotes"),
        ("n IN (1, 2)", 7, "single quotes"),
        ("n IN ('a' 'b')", 11, "`,`"),
        ("'n' IN ('a')", 1, "unquoted"),
        ("region LIKE 'eu%'", 8, "STARTSWITH"),
        ("region CONTAINS name", 17, "single quotes"),
    ] {
        assert_refused(sql, true, position, cure);
    }
}

#[test]
fn tag_filters() {
    let cases: [(&str, &[&str], bool); 6] = [
        ("", &[], true),
        (" * ", &[], true),
        ("TagA", &["TagA"], true),
        ("taga || Tag || Tag*", &["taga", "Tag", "Tag*"], false),
        (" 已付🚀||\tTagA || ", &["已付🚀", "TagA"], true),
        ("two words", &["two words"], false),
    ];
    for (text, tags, matched) in cases {
        let filter = Filter::parse(text, false).unwrap();
        assert_eq!(filter.tags().unwrap_or_default(), tags, "{text}");
        assert_eq!(filter.tags().is_none(), tags.is_empty(), "{text}");
        assert_eq!(matches(&filter), matched, "{text}");
        assert_eq!(filter.matches("", &[], &HashMap::new()), tags.is_empty());
        assert!(!filter.is_sql());
    }
    assert_refused("已付 || a | b", false, 9, "`||`");
    assert_refused("a ||| b", false, 5, "`||`");
    assert_refused("a ||  *", false, 7, "alone");
    assert_refused(" || ", false, 1, "names no tag");
}

#[test]
fn length_is_limited() {
    assert!(Filter::parse(&"a".repeat(MAX_FILTER_BYTES), false).is_ok());
    for sql in [false, true] {
        let text = "好".repeat(MAX_FILTER_BYTES);
        assert_refused(&text, sql, MAX_FILTER_BYTES / 3 + 1, "shorten");
    }
}

#[test]
fn the_deepest_and_longest_filters_fit_a_quarter_of_a_threads_stack() {
    let check = || {
        let nest = |open: &str, depth| format!("{}n=5{}", open.repeat(depth), ")".repeat(depth));
        let chain = |link: &str| link.repeat((MAX_FILTER_BYTES - 3) / link.len()) + "n=5";
        for sql in [
            nest("(", MAX_DEPTH),
            nest("n=6 OR n=5 AND FALSE<>(", MAX_DEPTH),
            "NOT ".repeat(MAX_DEPTH) + "TRUE",
            chain("n=5AND "),
            chain("n=6OR "),
        ] {
            let filter = Filter::parse(&sql, true).unwrap();
            assert_eq!(filter.clone(), filter);
            assert!(matches(&filter), "{sql}");
        }
        for opener in ["(", "+", "NOT "] {
            let sql = opener.repeat(MAX_FILTER_BYTES / opener.len());
            assert_refused(&sql, true, MAX_DEPTH * opener.len() + 1, "nests");
        }
        assert_refused(&chain("n="), true, 4, "AND or OR");
    };
    let thread = std::thread::Builder::new().stack_size(512 << 10);
    thread.spawn(check).unwrap().join().unwrap();
}

const PIECE: &str = "(n|price|gone|city|KEYS|5|0|2147483648|9223372036854775807|\\.|e|L|'|'好'|\\(|\\)|,|=|<|>|-|\\+\
                     |/\\*|\\*/|\\|\\||\\*| AND | OR | NOT | IN | IS | NULL | TRUE | BETWEEN | CONTAINS | |.)";

fn conditions() -> impl Strategy<Value = String> {
    let leaf = "(n|price|gone|city|KEYS|-5|1[.]5)( (=|<>|<|>=) (n|gone|city|-5|1[.]5|3000000000)\
                | IS NULL| NOT ENDSWITH '🚀'| NOT BETWEEN n AND 9)";
    leaf.prop_recursive(5, 32, 2, |inner| {
        (inner.clone(), "AND|OR|AND NOT|=", inner)
            .prop_map(|(left, joint, right)| format!("({left}) {joint} ({right})"))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_is_a_filter_or_an_error_within_it(
        text in proptest::string::string_regex(&format!("{PIECE}{{0,12}}")).unwrap(),
        sql: bool,
    ) {
        match Filter::parse(&text, sql) {
            Ok(filter) => prop_assert_eq!(matches(&filter.clone()), matches(&filter)),
            Err(error) => {
                prop_assert!((1..=text.chars().count() + 1).contains(&error.position));
                prop_assert!(!error.what.contains(char::is_control));
            }
        }
    }

    #[test]
    fn no_condition_holds_together_with_its_negation(sql in conditions()) {
        let negation = format!("NOT ({sql})");
        prop_assert!(!(holds(&sql) && holds(&negation)));
        prop_assert_eq!(holds(&sql), holds(&["NOT ", &negation].concat()));
    }
}
