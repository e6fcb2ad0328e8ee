"""Which numbers in a question are positions in a recording."""

import math

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from gateway.planning.times import NamedTime, times_in

T = 41 * 60 + 7


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("What is on screen at 41:07?", T),
        ("41:07", T),
        ("and (41:07).", T),
        ("**41:07**: what is that?", T),
        ("@41:07", T),
        ("Time:41:07", T),
        ("at 0:41:07", T),
        ("at 1:02:03", 3723),
        ("at 01:02:03.5,", 3723.5),
        ("00:41:07,250", T + 0.25),
        ("at 90:00", 5400),
        ("at 1:30 h", 5400),
        ("at 41:07 min", T),
        ("41\uff1a07に何がありますか", T),
        ("在41分07秒有什么", T),
        ("Was passiert bei 41:07 am Ende?", T),
        ("What is the score at 21:15?", 1275),
        ("What does John say at 3:16?", 196),
        ("At 41:07, 3 people enter. Who?", T),
        ("At 3:45 am I visible?", 225),
        ("In this 16:9 video, at 41:07, is the 5 m pole up?", T),
        ("How many people are there at 41:07 in total?", T),
        ("Does the player at 41:07 win?", T),
        ("Who waits around 41:07, apart from the dog?", T),
        ("41m07s", T),
        ("AT 41M07S", T),
        ("at 41m07", T),
        ("What about 1h2m?", 3720),
        ("1h 2m 3s", 3723),
        ("41 min 7 s", T),
        ("at 41 min. 7 sec.", T),
        ("Que voit-on à 41 min 07 ?", T),
        ("At 41 min 07 who is there?", T),
        ("At 41 min 30 people come in", 2460),
        ("What about 2467s?", T),
        ("2467s: who is that?", T),
        ("[2467 s] Who is that?", T),
        ("the frame at time 2467", T),
        ("At 10:15 today's agenda is shown", 615),
        ("41 minutes and 7 seconds in", T),
        ("at forty-one minutes, seven seconds", T),
        ("minute 41", 2460),
        ("at minute 41, 3 people enter", 2460),
        ("at minute 41 second 7", T),
        ("at second 30", 30),
        ("the 41-minute mark", 2460),
        ("at the 30s mark", 30),
        ("near the one hour mark", 3600),
        ("at the hour mark", 3600),
        ("What appears at 1 hour 5?", 3900),
        ("What does the slide say 41 minutes in the lecture?", 2460),
        ("timestamp 2467", T),
        ("at 2467 s", T),
        ("at 2467s", T),
        ("at 1990s", 1990),
        ("at 2,467 seconds", T),
        ("at about 2.5 min", 150),
        ("at ~90 sec", 90),
        ("around 5m", 300),
        ("at 1500 ms", 1.5),
        ("t=2467", T),
        ("t = 12.5s", 12.5),
        ("an hour and a half in", 5400),
        ("half an hour in, who is there?", 1800),
        ("two and a half minutes into the talk", 150),
        ("What happens ten minutes in?", 600),
        ("Ten minutes in what happens", 600),
        ("after a hundred and twenty seconds", 120),
        ("In scene 3, 10 seconds in, who speaks?", 10),
        ("skip to 20 minutes", 1200),
        ("41'07\"", T),
        ("41\u203207\u2033", T),
        ("at 5'11\"", 311),
    ],
)
def test_a_moment(text, seconds):
    assert times_in(text) == [NamedTime(seconds, seconds)]


@pytest.mark.parametrize(
    ("text", "start_s", "end_s"),
    [
        ("from 10:00 to 10:30", 600, 630),
        ("12:00-12:30", 720, 750),
        ("12:00 \u2013 12:30", 720, 750),
        ("00:12:00,000 --> 00:12:30,000", 720, 750),
        ("between 10:00 and 10:30", 600, 630),
        ("between 5 and 6 minutes", 300, 360),
        ("between the 5 and 6 minute marks", 300, 360),
        ("between minutes 5 and 6", 300, 360),
        ("from minute 5 to minute 6", 300, 360),
        ("minutes 5-6", 300, 360),
        ("seconds 30 to 45", 30, 45),
        ("from the 10th to the 12th minute", 540, 720),
        ("What does he take between 10:00 and 10:30?", 600, 630),
        ("Who comes in between 5 and 6 minutes?", 300, 360),
        ("from 10 to 20 s", 10, 20),
        ("Describe 10s-20s", 10, 20),
        ("in the 10-20 second range", 10, 20),
        ("from 30 seconds to 2 minutes", 30, 120),
        ("five to six minutes in", 300, 360),
        ("1m30s to 2m", 90, 120),
        ("in the 41st minute", 2400, 2460),
        ("from 50:00 to the end", 3000, math.inf),
    ],
)
def test_a_range(text, start_s, end_s):
    assert times_in(text) == [NamedTime(start_s, end_s)]


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("the first 30 seconds", (0, 30, "start")),
        ("Summarise the first minute.", (0, 60, "start")),
        ("in the first half hour", (0, 1800, "start")),
        ("the last two minutes", (-120, 0, "end")),
        ("Describe last 10 s", (-10, 0, "end")),
        ("What happens in the final minute?", (-60, 0, "end")),
        ("30 seconds before the end", (-30, -30, "end")),
        ("Who speaks halfway through the talk?", (0, 0, "middle")),
        ("What is on screen halfway?", (0, 0, "middle")),
        ("in the middle of the video", (0, 0, "middle")),
    ],
)
def test_a_time_from_the_start_or_the_end(text, time):
    assert times_in(text) == [time]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("Compare 1:00 and 2:00, then 1:00 again", [60, 120]),
        ("A: 1:00 or B: 2:00?", [60, 120]),
        ("1:00,2:00, 3:00", [60, 120, 180]),
        ("at 10, 20 and 30 seconds", [10, 20, 30]),
        ("at 5 minutes and 10 minutes", [300, 600]),
        ("10 or 20 minutes in", [600, 1200]),
        ("from 2:00 to 1:00", [120, 60]),
        ("At 41:07, 5 minutes after he leaves", [T]),
        ("Take your time: what is at 0:10?\nAnswer in 30 seconds.", [10]),
    ],
)
def test_several_moments(text, seconds):
    assert times_in(text) == [NamedTime(each, each) for each in seconds]


@pytest.mark.parametrize(
    "text",
    [
        *("at 3:45 pm", "3:45PM", "at 3:45 a.m.", "from 1:00 to 1:30 pm", "at 14:30 UTC"),
        *("tomorrow at 9:30", "at 9:30 in the morning", "Does the clock show 12:30?"),
        *(
            "16:9",
            "a 3:1 ratio",
            "a 16:10 aspect ratio",
            "a scale of 1:50",
            "Is this 16:10?",
            "1:100",
            "2.35:1",
        ),
        *("the score was 21:15", "They won 25:23, 25:20", "a 21:15 win", "Is it 2:1?"),
        *("John 3:16", "1 Corinthians 13:13", "Matthew 5:10-12", "Psalm 23:10"),
        *("localhost:8080", "10.0.0.1:22", "192.168.1.10", "port 80:22", "fe80::1:20"),
        *("00:1a:22:33:44:55", "aa:bb:12:34:cc:dd", "main.py:12:30", "host1:22"),
        *("2024-01-05", "5/1/2024 10:30", "2024-01-05T12:30:45Z", "2024-01-05 12:30:45"),
        *("2024-01-05T12:30:45+05:30", "2024-01-05T12:30:45-05:00", "Jan 5, 2024 at 10:30"),
        *("v1.2.3", "version 2.10", "$4.50", "at $5m", "at 50%", "at 30 fps", "at 1080p"),
        *("5 m tall", "at 5 m", "at 5m from the door", "at 5 m/s", "at 60 mph", "Is he 5'11\"?"),
        *("the 1990s", "from the 80s", "from 1990s", "in their 20s to 30s", "41°07'30\"N"),
        *("2467", "at 41", "at 41.07", "Are there 12 people?", "one of the two", "frame 30"),
        *("does it last 10 seconds?", "Does the scene last 10 s?", "it lasts 3:45"),
        *("every 5 minutes", "summarise in 30 seconds", "in 20-30 seconds", "a 5-minute video"),
        *("Is it around 5 minutes long?", "It takes between 5 and 6 minutes", "for 1h2m"),
        *("at 30 s intervals", "10 minutes in the oven", "after 5 minutes of silence"),
        *("wait a second", "at a second location", "at the last minute", "a last-minute goal"),
        *("from 5 minutes ago", "won by 2 seconds", "the second 3 people", "at 41:67", ""),
        *("Is the door open halfway?", "halfway through the door", "at the halfway line"),
        *("a map at 1:50,000", "Does the timer show 5:00?", "Cut a 10-20 second segment"),
        *("Give a 30 second summary of the video", "Cut 2 minutes of the video"),
    ],
)
def test_what_is_no_position(text):
    assert times_in(text) == []


SPELLINGS = (
    "{hours}:{minutes:02}:{seconds:02}",
    "{all_minutes}:{seconds:02}",
    "{all_minutes}m{seconds:02}s",
    "{hours}h {minutes}min {seconds}sec",
    "{all_minutes} MINUTES and {seconds} Seconds",
    "{all_minutes}'{seconds:02}\"",
    "{total} s",
    "t={total}",
)


@seed(17)
@given(
    st.integers(0, 10 * 3600),
    st.sampled_from(SPELLINGS),
    st.sampled_from(["What is at {}?", "At {}, who is in the 16:9 picture?", "Look\naround  {}."]),
)
def test_any_time_is_read_back_from_each_spelling(total, spelling, question):
    all_minutes, seconds = divmod(total, 60)
    hours, minutes = divmod(all_minutes, 60)
    fields = {"hours": hours, "minutes": minutes, "all_minutes": all_minutes, "seconds": seconds}
    text = question.format(spelling.format(total=total, **fields))
    assert times_in(text) == [NamedTime(total, total)]


PIECES = (
    "0 7 41 1,000 : . , - ' \" \u0663 \xb2 at the to and between first last minute s m h t= half a "
    "an hundred twenty one few of in mark th \u5206 end before"
)


@seed(17)
@given(st.lists(st.sampled_from([*PIECES.split(), " ", " ", " "]), max_size=14), st.booleans())
def test_any_text_gives_ordered_times_within_the_limit(pieces, spaced):
    for time in times_in((" " * spaced).join(pieces), 600):
        assert time.start_s <= min(time.end_s, 600)
        assert time.end_s <= 0 if time.origin == "end" else time.start_s >= 0


def test_a_long_list_gives_its_first_and_last_times():
    times = times_in(", ".join(f"{minute}:00" for minute in range(900)), 600 * 60)
    assert [time.start_s / 60 for time in times] == [*range(64), *range(537, 601)]


@pytest.mark.parametrize("piece", ["1", "1:", " ", "1, ", "at about ", "one hundred and "])
def test_a_long_repeat_does_not_hide_the_question(piece):
    assert times_in(piece * 20_000 + "\nWhat is at 41:07?") == [NamedTime(T, T)]
