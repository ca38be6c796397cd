//! A web page as Markdown for a model to read.

use std::collections::HashMap;

use anyhow::Result;
use htmd::HtmlToMarkdown;
use htmd::options::{BulletListMarker, NestingDepthLimit, Options};
use regex::Captures;
use url::Url;

const SKIPPED: [&str; 6] = ["script", "style", "noscript", "template", "svg", "nav"];
/// Elements that pages need not close.
const LOOSE: &str = "p li dt dd tr td th option br hr wbr img input meta link source path circle rect line use stop";
const MAX_OPEN: usize = 1_000;

/// `html` with its links made absolute from `base`.
pub fn convert(html: &str, base: &Url) -> Result<String> {
    // Parsing takes the square of the depth, and of an element's attributes.
    if is_tangled(html) {
        return Ok(re!(r"(?is)(<script.*?</script>|<style.*?</style>|<[^>]*>)+").replace_all(html, " ").into());
    }
    let own =
        re!(r#"(?i)<base\s[^<>]*?\bhref=["']?([^"'\s>]+)"#).captures(html).and_then(|own| base.join(&own[1]).ok());
    let base = own.as_ref().unwrap_or(base);
    let links = re!(r#"(?i)(<(?:a|img)\s[^<>]*?\b(?:href|src)=)(?:"([^"]*)"|'([^']*)'|([^\s>]+))"#);
    let html = links.replace_all(html, |link: &Captures| {
        let (_, [start, target]) = link.extract();
        let url = base.join(target).ok().filter(|url| url.scheme() != "data");
        format!("{start}\"{}\"", url.map(String::from).unwrap_or_default())
    });
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        pad_table_cells: false,
        bare_pre_as_code_block: true,
        // The converter recurses.
        nesting_depth_limit: NestingDepthLimit::Omit(100),
        ..Options::default()
    };
    let markdown = HtmlToMarkdown::builder().options(options).skip_tags(SKIPPED.into()).build().convert(&*html)?;
    // Outside code, these escapes only spoil the names and links that a model copies, and hide keys from the masker.
    Ok(re!(r"(```(?s:.*?)```|`[^`\n]*`|\\[\\`])|\\([_&])").replace_all(&markdown, "$1$2").into())
}

fn is_tangled(html: &str) -> bool {
    let mut open = HashMap::<&str, usize>::new();
    let quoted = re!(r#""[^"]*"|'[^']*'"#);
    let markup = re!(r#"(?isx) <!--.*?(?:-->|\z) | <script.*?(?:</script|\z) | <style.*?(?:</style|\z)
        | </?[a-z](?:="[^"]*"|='[^']*'|[^>])*"#);
    markup.find_iter(html).filter(|tag| !re!(r"(?i)^<(!|script|style)").is_match(tag.as_str())).any(|tag| {
        let name = tag.as_str().trim_start_matches(['<', '/']);
        if name.len() > MAX_OPEN && quoted.replace_all(name, " ").split_whitespace().count() > MAX_OPEN {
            return true;
        }
        let name = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next().unwrap_or_default();
        let count = open.entry(name).or_default();
        *count = if tag.as_str().starts_with("</") { count.saturating_sub(1) } else { *count + 1 };
        *count > MAX_OPEN && !LOOSE.split(' ').any(|loose| loose.eq_ignore_ascii_case(name))
    })
}
