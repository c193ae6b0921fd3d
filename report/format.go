package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// unknown stands in a table for a figure that was not measured.
const unknown = "-"

// formatKnown formats *value, or returns unknown.
func formatKnown[T any](value *T, format func(T) string) string {
	if value == nil {
		return unknown
	}
	return format(*value)
}

// significant rounds n to three significant digits, and never uses an exponent.
func significant(n float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'e', 2, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func formatBytes(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	const prefixes = "KMGTPE"
	n, prefix := float64(bytes)/1024, 0
	for ; n >= 999.5; prefix++ {
		n /= 1024
	}
	return fmt.Sprintf("%s %ciB", significant(n), prefixes[prefix])
}

// formatCount groups the digits in threes.
func formatCount(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// formatCountOf is a count with its noun, whose plural must end in s.
func formatCountOf(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return formatCount(n) + " " + noun
}

func formatTime(d time.Duration) string {
	switch size := d.Abs(); {
	case size >= 1000*time.Second:
		return d.Round(time.Second).String()
	case size >= 999500*time.Microsecond:
		return significant(d.Seconds()) + " s"
	case size >= 999500*time.Nanosecond:
		return significant(d.Seconds()*1e3) + " ms"
	}
	return significant(d.Seconds()*1e6) + " µs"
}

func formatNanoseconds(n float64) string { return formatTime(time.Duration(n)) }

// formatShare is a percentage that reads 0% only for none and 100% only for all.
func formatShare(share float64) string {
	if share > 0.999 && share < 1 {
		return strconv.FormatFloat(math.Floor(share*1e5)/1e3, 'f', -1, 64) + "%"
	}
	return significant(100*share) + "%"
}

// signed marks a formatted difference that is not negative.
func signed(difference string) string {
	if strings.HasPrefix(difference, "-") {
		return difference
	}
	return "+" + difference
}

// capitalised is for words of our own, which are ASCII.
func capitalised[T ~string](word T) string {
	return strings.ToUpper(string(word[:1])) + string(word[1:])
}

// pageWidth is the number of columns that text keeps within.
const pageWidth = 80

// hang writes a label and then text, made printable and wrapped at pageWidth,
// with each further line starting under the first.
func hang(b *strings.Builder, label, text string) {
	indent := utf8.RuneCountInString(label)
	b.WriteString(label)
	rest := []rune(Printable(text))
	for room := pageWidth - indent; len(rest) > room; {
		cut := room
		for cut > 0 && rest[cut] != ' ' {
			cut--
		}
		next := cut + 1
		if cut == 0 {
			cut, next = room, room
		}
		fmt.Fprintf(b, "%s\n%*s", string(rest[:cut]), indent, "")
		rest = rest[next:]
	}
	b.WriteString(string(rest) + "\n")
}
