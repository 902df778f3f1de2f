{# The transpose from a few planes to pixels, as at the input of an NCHW model. An item is one
   vector of each plane. #}
{% extends "kernel.cl" %}
{% import "access.cl" as access %}

{% block body %}
    const int first = image * {{ planes }} * plane, pixel = vector * {{ width }};
  {% for p in range(planes) %}
    const {{ x.vector }} plane{{ p }} = {{ access.load_at(x, "first + %d * plane + pixel" % p, "0") }};
  {% endfor %}
  {% for v in range(planes) %}
    {% set lanes %}{% for i in range(v * width, (v + 1) * width) %}plane{{ i % planes }}.s{{ "%x" % (i // planes) }}{{ "" if loop.last else ", " }}{% endfor %}{% endset %}
    {{ access.store_at(y, "first + pixel * %d + %d" % (planes, v * width), "0", "(%s)(%s)" % (x.vector, lanes)) }}
  {% endfor %}
{% endblock %}
