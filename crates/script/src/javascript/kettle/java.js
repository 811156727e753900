// What scripts for Kettle see of Java, and the checks that its functions share.
(host) => {
  const define = (object, name, value) =>
    Object.defineProperty(object, name, { value, writable: true, configurable: true });

  define(String.prototype, "equals", function (other) {
    return String(this) === String(other);
  });
  define(String.prototype, "equalsIgnoreCase", function (other) {
    return String(this).toLowerCase() === String(other).toLowerCase();
  });

  // A java.util.Date, which spells itself in Java's way.
  class JavaDate extends Date {
    toString() {
      return host.formatTime(this.getTime(), "EEE MMM dd HH:mm:ss 'UTC' yyyy");
    }

    before(other) {
      return this.getTime() < other.getTime();
    }

    after(other) {
      return this.getTime() > other.getTime();
    }

    equals(other) {
      return other instanceof Date && this.getTime() === other.getTime();
    }

    compareTo(other) {
      return Math.sign(this.getTime() - other.getTime());
    }
  }
  host.JavaDate = JavaDate;

  // Defines a function that gives `onNull` if one of its first `checked` arguments is null, and undefined if one is that.
  host.defineFunction = (name, work, { onNull = null, checked = work.length } = {}) => {
    globalThis[name] = (...values) => {
      if (values.length < work.length) throw new TypeError(`${name} needs ${work.length} arguments`);
      const first = values.slice(0, checked);
      if (first.includes(null)) return onNull;
      return first.includes(undefined) ? undefined : work(...values);
    };
  };

  host.orFail = (result, cause) => {
    if (result === undefined) throw new RangeError(cause);
    return result;
  };
};
