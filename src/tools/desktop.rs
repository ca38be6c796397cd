//! The user's X11 desktop, through `xdotool` and ImageMagick.
//!
//! Each of their arguments is a number, a word from this file, or text to type after `--`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::keys::Key;
use super::registry::{plain, required};
use super::{Call, Class, Registered, Tool, listing, visual};

const PATIENCE: Duration = Duration::from_secs(120);

pub(super) fn tools() -> Vec<Registered> {
    vec![
        Registered::of::<Mouse>("computer_mouse", Class::Reaches),
        Registered::of::<Keyboard>("computer_keyboard", Class::Reaches),
        Registered::of::<Screen>("computer_screen", Class::Reaches),
        Registered::of::<Window>("computer_window", Class::Reaches),
    ]
}

async fn consent(call: &mut Call<'_>, action: &str) -> Result<()> {
    call.venture(action, &Value::from(call.order.call.arguments.clone()).to_string(), action, false).await
}

async fn run<'a>(program: &str, package: &str, args: impl IntoIterator<Item = &'a str>) -> Result<Vec<u8>> {
    let path =
        which::which_global(program).ok().with_context(|| format!("{program} is not on PATH; install {package}"))?;
    ensure!(std::env::var_os("DISPLAY").is_some(), "there is no desktop: set DISPLAY to an X server, such as Xvfb");
    let mut command = tokio::process::Command::new(path);
    let output = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(PATIENCE, output).await.with_context(|| format!("{program} hangs"))??;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", complaint.lines().next().unwrap_or("nothing was found"));
    Ok(output.stdout)
}

async fn xdotool(words: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&run("xdotool", "xdotool", words.split_whitespace()).await?).trim_end().into())
}

/// Move, click, drag or scroll the mouse on the desktop
#[derive(Deserialize, JsonSchema)]
struct Mouse {
    action: Gesture,
    /// Where to go first
    x: Option<u16>,
    y: Option<u16>,
    #[serde(default)]
    button: Button,
    /// Where a drag ends
    to_x: Option<u16>,
    to_y: Option<u16>,
    /// Steps to scroll down; negative for up
    amount: Option<i8>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Gesture {
    #[serde(alias = "move_to")]
    Move,
    Click,
    DoubleClick,
    RightClick,
    Drag,
    Scroll,
    Position,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Button {
    #[default]
    Left = 1,
    Middle,
    Right,
}

impl Tool for Mouse {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let go = match (self.x, self.y) {
            (None, None) if !matches!(self.action, Gesture::Move) => String::new(),
            (x, y) => format!("mousemove {} {}", required(x, "x")?, required(y, "y")?),
        };
        let (button, steps) = (self.button as u8, self.amount.unwrap_or(3));
        let gesture = match self.action {
            Gesture::Move | Gesture::Position => String::new(),
            Gesture::Click => format!("click {button}"),
            Gesture::DoubleClick => format!("click --repeat 2 {button}"),
            Gesture::RightClick => "click 3".into(),
            Gesture::Scroll => {
                format!("click --delay 10 {} ", 4 + u8::from(steps > 0)).repeat(steps.unsigned_abs().into())
            }
            Gesture::Drag => {
                let (x, y) = (required(self.to_x, "to_x")?, required(self.to_y, "to_y")?);
                format!("mousedown {button} mousemove {x} {y} sleep 0.05 mouseup {button}")
            }
        };
        consent(call, "use the mouse").await?;
        let place = xdotool(&format!("{go} {gesture} getmouselocation")).await?;
        Ok(format!("The pointer is at {}", place.split(" screen").next().unwrap_or_default()))
    }
}

/// Type text or press keys and shortcuts with the keyboard, in the desktop's focused window
#[derive(Deserialize, JsonSchema)]
struct Keyboard {
    text: Option<String>,
    /// Pressed after the text, such as "ctrl+s" or "Tab Enter"
    #[serde(alias = "key")]
    keys: Option<String>,
}

impl Tool for Keyboard {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let keys = Key::list(self.keys.as_deref().unwrap_or_default(), "keys")?;
        ensure!(self.text.is_some() || !keys.is_empty(), "bad arguments: give `text` or `keys`");
        consent(call, "use the keyboard").await?;
        if let Some(text) = &self.text {
            run("xdotool", "xdotool", ["type", "--", &text.replace("\r\n", "\n").replace('\n', "\r")]).await?;
        }
        for key in keys {
            xdotool(&format!("key {}", key.for_x())).await?;
        }
        Ok("Typed.".into())
    }
}

/// Take a screenshot of the desktop: capture the whole screen, a region or one window
#[derive(Deserialize, JsonSchema)]
struct Screen {
    /// A .png in the project. Default: a file outside it
    path: Option<String>,
    /// A window's id, or part of its title
    #[schemars(with = "Option<String>")]
    window: Option<Value>,
    x: Option<u16>,
    y: Option<u16>,
    width: Option<u16>,
    height: Option<u16>,
}

impl Tool for Screen {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        consent(call, "look at the screen").await?;
        let window = if let Some(window) = &self.window { find(window).await?.to_string() } else { "root".into() };
        let [x, y, width, height] = [self.x, self.y, self.width, self.height].map(Option::unwrap_or_default);
        let args = format!("-silent -window {window} -crop {width}x{height}+{x}+{y} +repage -depth 8 png:-");
        let png = run("import", "ImageMagick", args.split(' ')).await?;
        let (width, height) = png::Decoder::new(std::io::Cursor::new(&png)).read_header_info()?.size();
        Ok(format!("{} ({width}x{height})", visual::save(call, self.path.as_deref(), "png", &png).await?))
    }
}

/// List the desktop's open windows, or focus, move, resize, minimize or close one
#[derive(Deserialize, JsonSchema)]
struct Window {
    action: Handling,
    /// Its id, or part of its title
    #[serde(alias = "id", alias = "window_id", alias = "title")]
    #[schemars(with = "Option<String>")]
    window: Option<Value>,
    x: Option<u16>,
    y: Option<u16>,
    width: Option<u16>,
    height: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Handling {
    List,
    #[serde(alias = "activate")]
    Focus,
    Move,
    Resize,
    Minimize,
    Close,
}

impl Tool for Window {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        // A window manager is asked first. Without one, or with an old xdotool, the last way works.
        let ways = match self.action {
            Handling::List => Vec::new(),
            Handling::Focus => vec!["windowactivate @".into(), "windowraise @ windowfocus @".into()],
            Handling::Move => vec![format!("windowmove @ {} {}", required(self.x, "x")?, required(self.y, "y")?)],
            Handling::Resize => {
                vec![format!("windowsize @ {} {}", required(self.width, "width")?, required(self.height, "height")?)]
            }
            Handling::Minimize => vec!["windowminimize @".into()],
            Handling::Close => vec!["windowquit @".into(), "windowclose @".into()],
        };
        let window = (!ways.is_empty()).then(|| required(self.window, "window")).transpose()?;
        consent(call, "list and arrange windows").await?;
        if let Some(window) = window {
            let (id, mut done) = (find(&window).await?.to_string(), Ok(String::new()));
            for way in ways {
                done = xdotool(&way.replace('@', &id)).await;
                if done.is_ok() {
                    break;
                }
            }
            done?;
        }
        let rows = windows().await?.into_iter().map(|(id, title, place)| format!("{id} {place} {title}"));
        Ok(listing::all(rows, "No window is open."))
    }
}

/// Each visible window's id, title, and size and place.
async fn windows() -> Result<Vec<(u32, String, String)>> {
    let mut windows = Vec::new();
    // The empty pattern also finds the root, so an empty desktop is no failure.
    let ids = run("xdotool", "xdotool", ["search", "--onlyvisible", "--name", ""]).await?;
    for id in String::from_utf8_lossy(&ids).lines().flat_map(str::parse) {
        let facts = xdotool(&format!("getwindowgeometry {id} getwindowname {id}")).await.unwrap_or_default();
        if let Some(facts) = re!(r"Position: (\S+).*\n *Geometry: (\S+)\n(.+)").captures(&facts) {
            windows.push((id, facts[3].into(), format!("{} at {}", &facts[2], &facts[1])));
        }
    }
    Ok(windows)
}

/// The one window that an id or a title means.
async fn find(window: &Value) -> Result<u32> {
    let wanted = plain(window).to_lowercase();
    let mut windows = windows().await?;
    let exact = |(id, title, _): &(u32, String, _)| id.to_string() == wanted || title.to_lowercase() == wanted;
    let any_exact = windows.iter().any(exact);
    windows.retain(|it| exact(it) || !any_exact && it.1.to_lowercase().contains(&wanted));
    match windows[..] {
        [(id, ..)] => Ok(id),
        _ => bail!("`window` {window} matches {} windows; list them, and give one's id", windows.len()),
    }
}
