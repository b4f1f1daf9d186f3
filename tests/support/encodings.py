"""Small tables in legacy encodings: a few words among ids and numbers, which is all that a detector gets."""

WESTERN = {
    "Spanish cities": ["Málaga", "Córdoba", "A Coruña", "León", "Cádiz", "Logroño"],
    "Spanish names": ["Muñoz", "Peña", "Ibáñez", "García", "Núñez"],
    "Spanish, one tilde": ["España", "Portugal", "Francia"],
    "Spanish answers": ["Sí", "No"],
    "Spanish plans": ["básico", "estándar", "año completo", "niño"],
    "French cities": ["Besançon", "Orléans", "Nîmes", "Saint-Étienne", "Béziers"],
    "French states": ["résilié", "fidèle", "à relancer"],
    "French, one grave": ["Genève", "Lausanne", "Berne"],
    "French, one cedilla": ["Besançon", "Paris"],
    "French ligature": ["Cœur de ville", "Hôpital", "Marché"],
    "German cities": ["München", "Köln", "Düsseldorf", "Gießen", "Nürnberg"],
    "German, one umlaut": ["Zürich", "Bern", "Basel"],
    "Portuguese cities": ["São Paulo", "Brasília", "Goiânia", "Maceió", "Belém"],
    "Portuguese answers": ["não", "sim"],
    "Portuguese payments": ["cartão", "transferência", "promoções"],
    "Italian": ["Forlì", "Cantù", "città", "Cefalù"],
    "Danish": ["København", "Århus", "Næstved", "Helsingør"],
    "Norwegian": ["Tromsø", "Bodø", "Oslo"],
    "Swedish": ["Malmö", "Västerås", "Göteborg", "Umeå"],
    "Finnish": ["Jyväskylä", "Hämeenlinna", "Seinäjoki"],
    "Icelandic": ["Reykjavík", "Hafnarfjörður", "Þorlákshöfn"],
    "Dutch": ["België", "Curaçao", "geïnd"],
    "Catalan": ["Mataró", "Gavà", "Sant Adrià de Besòs"],
    "Names of many countries": ["José", "Zoë", "Søren", "François", "Müller", "João"],
    "euro sign": ["10 €", "basic"],
    "pound sign": ["£10", "basic"],
    "curly apostrophe": ["O\u2019Brien", "Smith"],
    "curly quotes": ["\u201cgold\u201d", "basic"],
    "dash": ["18\u201325", "26\u201335"],
    "degrees": ["20 °C", "5 µm", "12 m²"],
    "no-break space": ["1\u00a0000 or more", "few"],
    "trade mark": ["Pro™", "Basic®"],
    "fraction": ["½ day", "full day"],
    "one accent": ["café", "shop"],
}
OTHER_ENCODINGS = {
    "Russian cities": ("cp1251", ["Москва", "Нижний Новгород", "Казань", "Великие Луки"]),
    "Russian plans": ("cp1251", ["базовый", "премиум", "семейный"]),
    "Ukrainian": ("cp1251", ["Київ", "Львів", "Харків", "Одеса"]),
    "Bulgarian": ("cp1251", ["София", "Пловдив", "Варна"]),
    "Greek": ("cp1253", ["Αθήνα", "Θεσσαλονίκη", "Πάτρα"]),
    "Hebrew": ("cp1255", ["ירושלים", "תל אביב", "חיפה"]),
    "Japanese": ("cp932", ["東京都", "大阪府", "さいたま市", "プレミアム"]),
    "Chinese": ("gb18030", ["北京", "上海", "广州", "深圳"]),
    "Korean": ("cp949", ["서울", "부산", "인천", "대구"]),
    "Traditional Chinese": ("cp950", ["臺北市", "高雄市", "臺中市"]),
    "Russian answers": ("cp1251", ["да", "нет"]),
    "Polish cities": ("cp1250", ["Łódź", "Kraków", "Gdańsk", "Wrocław", "Poznań"]),
    "Polish states": ("cp1250", ["żonaty", "mężatka", "wdowa", "małżeństwo"]),
    "Czech": ("cp1250", ["Plzeň", "České Budějovice", "Ústí nad Labem", "Třebíč"]),
    "Hungarian": ("cp1250", ["Győr", "Pécs", "Hódmezővásárhely", "Gödöllő"]),
}
# The detector takes these for another encoding.
NEED_NAMING = {
    "Arabic": ("cp1256", ["القاهرة", "الرياض", "بيروت"]),
    "Thai": ("cp874", ["กรุงเทพมหานคร", "เชียงใหม่", "ภูเก็ต"]),
    "Turkish": ("cp1254", ["İstanbul", "Eskişehir", "Muğla"]),
    "Lithuanian": ("cp1257", ["Klaipėda", "Šiauliai", "Panevėžys", "Plungė"]),
}


def table_with(words, rows):
    lines = [f"c{n},{words[n % len(words)]},0.{n * 37 % 100:02},{n % 2}\r\n" for n in range(rows)]
    return "id,group,score,label\r\n" + "".join(lines)
