// The objects that stand for columns in the compatibility mode of Kettle's JavaScript step.
(host) => {
  const DATE_MASK = "yyyy/MM/dd HH:mm:ss.SSS";
  const { date2str, str2date, num2str, str2num } = globalThis;

  class Value {
    constructor(content) {
      this.content = content;
    }

    setValue(value) {
      if (value instanceof Value) this.content = value.content;
      else this.content = value instanceof Date ? value : (value?.valueOf() ?? null);
      return this;
    }

    setNull() {
      return this.setValue(null);
    }

    Clone() {
      return new Value(this.content);
    }

    isNull() {
      return this.content === null;
    }

    getString() {
      const { content } = this;
      if (content instanceof Date) return date2str(content, DATE_MASK);
      if (typeof content === "boolean") return content ? "Y" : "N";
      return content === null ? null : String(content);
    }

    getNumber() {
      return Number(this.content);
    }

    getInteger() {
      return Math.round(this.getNumber());
    }

    getBoolean() {
      return typeof this.content === "string" ? /^(y|yes|true|1)$/i.test(this.content) : Boolean(this.content);
    }

    getDate() {
      return typeof this.content === "string" ? str2date(this.content, DATE_MASK) : this.content;
    }

    toString() {
      return this.getString() ?? "";
    }
  }

  // These methods change the value in place, and return it.
  const CHANGES = {
    dat2str: (date, mask = DATE_MASK) => date2str(date, mask),
    str2dat: (text, mask = DATE_MASK) => str2date(text, mask),
    num2str,
    str2num,
    trim: (text) => text.trim(),
    upper: (text) => text.toUpperCase(),
    lower: (text) => text.toLowerCase(),
    first_day: (date) => new host.JavaDate(new Date(date).setDate(1)),
    last_day: (date) => new host.JavaDate(new Date(date).setMonth(date.getMonth() + 1, 0)),
  };
  for (const [name, change] of Object.entries(CHANGES)) {
    Value.prototype[name] = function (...options) {
      return this.isNull() ? this : this.setValue(change(this.content, ...options));
    };
  }
  host.Value = Value;
};
